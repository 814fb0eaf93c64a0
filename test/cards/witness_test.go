//go:build lab

package cards

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func heldSince(t *testing.T, device string, before map[int64]bool) map[int64]bool {
	t.Helper()
	pages := rig.HeldPages(t, device)
	maps.DeleteFunc(pages, func(frame int64, _ bool) bool { return before[frame] })
	return pages
}

// countShared returns how many of the pages are shared memory, as a sandbox's
// are. The Sentry's own heap is anonymous.
func countShared(t *testing.T, pages map[int64]bool) (n int) {
	t.Helper()
	const anonymous, swapBacked = 1 << 12, 1 << 14
	table, err := os.Open("/proc/kpageflags")
	require.NoError(t, err)
	defer table.Close()
	for frame := range pages {
		var flags [8]byte
		_, err := table.ReadAt(flags[:], 8*frame)
		require.NoError(t, err)
		if binary.LittleEndian.Uint64(flags[:])&(anonymous|swapBacked) == swapBacked {
			n++
		}
	}
	return n
}

// The card also fails the whole run if it ever meets one of the client's marked pages.
func TestCardHoldsOnlyWhatIsRegistered(t *testing.T) {
	const regionPages = 3 * 200
	for _, platform := range rig.FewPlatforms() {
		c := rig.Start(t, rig.Config{Platform: platform, Devices: rig.Nodes(t, roce, efa)})
		for _, device := range []string{roce, efa} {
			t.Run(platform+"/"+device, func(t *testing.T) {
				before := rig.HeldPages(t, device)
				marked := rig.Talker{Process: c.Exec(t, "env", "RDMA_TEST_DEVICE="+device, "marked")}
				marked.Do(t, "register")
				held := heldSince(t, device, before)
				assert.Len(t, held, regionPages)
				assert.Equal(t, regionPages, countShared(t, held))
				marked.Do(t, "deregister")
				assert.Empty(t, heldSince(t, device, before))

				marked.Do(t, "register")
				if device == roce {
					marked.Do(t, "flood")
					var stats struct {
						Registered struct{ Region, Queue int } `json:"registered_bytes"`
					}
					require.NoError(t, json.Unmarshal([]byte(c.Control(t, "rdma", "stats", "--json", c.ID)), &stats))
					held = heldSince(t, device, before)
					assert.Equal(t, len(held), countShared(t, held))
					assert.Equal(t, stats.Registered.Region+stats.Registered.Queue, len(held)*os.Getpagesize())
				}
				marked.Signal(t, syscall.SIGKILL)
				c.Run(t, "marked", "fresh")
				rig.Eventually(t, func() error {
					if left := heldSince(t, device, before); len(left) > 0 {
						return fmt.Errorf("the card still holds %d pages", len(left))
					}
					return nil
				})
			})
		}
	}
}
