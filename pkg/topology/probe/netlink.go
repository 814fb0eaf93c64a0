package probe

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
)

// ask sends one request on NETLINK_RDMA, in the calling thread's network
// namespace, and returns the replies.
func ask(cmd nldev.Command, flags int, body nldev.Builder) ([]nldev.Attrs, error) {
	req := nl.NewNetlinkRequest(int(cmd.Type()), flags)
	req.AddRawData(body)
	messages, err := req.Execute(unix.NETLINK_RDMA, 0)
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil, ErrNoRDMA
	}
	if err != nil {
		return nil, err
	}
	replies := make([]nldev.Attrs, len(messages))
	for i, m := range messages {
		replies[i] = nldev.Parse(m)
	}
	return replies, nil
}
