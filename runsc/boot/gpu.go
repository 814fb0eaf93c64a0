package boot

import (
	"slices"

	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
)

// gpuPayer returns whom nvproxy's calls are charged to, whether or not that container has an
// RDMA device. A restore may come before the container does, and then only the sandbox pays.
func (p *proxy) gpuPayer(t *kernel.Task, name string) *account.Container {
	if t != nil {
		if c := p.container(t.ContainerID()); c != nil {
			return c.account
		}
	} else if all := p.allContainers(); name != "" {
		if i := slices.IndexFunc(all, func(c *container) bool { return c.name == name }); i >= 0 {
			return all[i].account
		}
	}
	if root := p.container(p.rootID); root != nil {
		return root.account
	}
	return p.account.Nobody()
}
