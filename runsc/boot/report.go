package boot

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

const smallPages = "small ones, which are slower to register, and of which a card holds only so many; on the host, run `runsc rdma configure --huge-pages`"

// tenantReport is /proc/driver/rdmaproxy. It shows the reader's container, whichever
// mount it is read through, and nothing of any other.
type tenantReport struct {
	// proxy is nil after a restore into a sandbox without RDMA.
	proxy *proxy
}

// Generate implements vfs.DynamicBytesSource.Generate.
func (r *tenantReport) Generate(ctx context.Context, buf *bytes.Buffer) error {
	t := kernel.TaskFromContext(ctx)
	if r.proxy == nil || t == nil {
		return nil
	}
	c := r.proxy.container(t.ContainerID())
	if c == nil {
		return nil
	}
	r.proxy.followMemoryLimit()
	r.proxy.review(r.proxy.grants(c.id, orders.Card{}))
	for _, dev := range c.topology.Devices {
		fmt.Fprintf(buf, "device: %s %v\n", dev.Name, c.account.Device(dev.Name).Admission())
	}
	totals := c.account.Totals()
	fmt.Fprintf(buf, "pin_limit_bytes: %d\npinned_bytes: %d\npeak_bytes: %d\n", totals.Limit, totals.Pinned, totals.Peak)
	if !t.Kernel().MemoryFile().HugepagesEnabled() {
		fmt.Fprintf(buf, "pages: %s\n", smallPages)
	}
	for _, refusal := range slices.Backward(c.account.Refusals()) {
		fmt.Fprintf(buf, "refused: %s, %v ago: %s: %s\n", refusal.Action, time.Since(refusal.Time).Round(time.Second), refusal.Reason, refusal.Advice)
	}
	return nil
}
