package probe

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Users returns the processes that have made a context on a device of the caller's network
// namespace, by the kernel's own account.
func Users(dev *topology.Device) (pids []int, err error) {
	replies, err := ask(nldev.CmdContextsGet, unix.NLM_F_DUMP, nldev.Builder{}.U32(nldev.AttrDevIndex, dev.Index))
	if err != nil {
		return nil, fmt.Errorf("asking who uses %s, which needs Linux 5.13: %w", dev.Name, err)
	}
	for _, reply := range replies {
		for _, entry := range nldev.All(reply[nldev.AttrContexts]) {
			pids = append(pids, int(nldev.Parse(entry).U32(nldev.AttrPID)))
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}
