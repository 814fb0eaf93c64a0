//go:build lab && released

package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

// TestUpgrade replaces the binaries in place, as a package does, under a transfer.
func TestUpgrade(t *testing.T) {
	released, present := filepath.Join(lab.PayloadDir, "released"), filepath.Join(lab.PayloadDir, "bin")
	prefix := rig.TempDir(t)
	install := func(from string) {
		rig.Host(t, "cp", "-R", "--remove-destination", from+"/runsc", from+"/gvisor-bin", prefix)
	}
	config := rig.Config{Runsc: filepath.Join(prefix, "runsc")}

	for name, order := range map[string][2]string{"upgrade": {released, present}, "rollback": {present, released}} {
		t.Run(name, func(t *testing.T) {
			idle := rig.Resources(t)
			install(order[0])
			before := rig.Start(t, config)
			sender, receiver := rig.Introduce(t, before.Exec(t, "peer"), before.Exec(t, "peer"))
			sender.Do(t, "fill", 1)
			sender.Send(t, "flood")

			install(order[1])
			after := rig.Start(t, config)
			first, second := rig.Introduce(t, before.Exec(t, "peer"), after.Exec(t, "peer"))
			first.Do(t, "fill", 2)
			first.Do(t, "write")
			second.Do(t, "check", 2)
			assert.Regexp(t, `"mr": ?3\b`, before.Control(t, "rdma", "stats", "--json", before.ID))
			if order[1] == present {
				assert.Contains(t, before.Control(t, "rdma", "stats"), fmt.Sprintf("%.12s", before.ID))
				revoke := rig.Spawn(t, before.Command("rdma", "revoke", before.ID))
				assert.NotZero(t, revoke.Wait(t))
				assert.Contains(t, revoke.Output(), "another release of runsc")
			}

			sent := rig.SentPackets(t, rig.Device())
			rig.Eventually(t, func() error {
				if rig.SentPackets(t, rig.Device()) < sent+1000 {
					return errors.New("the transfer has stopped")
				}
				return nil
			})
			receiver.Do(t, "check", 1)
			before.Control(t, "delete", "--force", before.ID)
			after.Control(t, "delete", "--force", after.ID)
			rig.WaitResources(t, idle)
		})
	}
}

func TestWhatAReleaseConfiguredIsUpgradedAndRemoved(t *testing.T) {
	for _, release := range []string{"first-release", "released"} {
		for engine, original := range map[string]string{"containerd": "version = 2\n", "docker": "{\n  \"debug\": true\n}\n"} {
			t.Run(release+"/"+engine, func(t *testing.T) {
				dir := rig.TempDir(t)
				path := filepath.Join(dir, "config")
				require.NoError(t, os.WriteFile(path, []byte(original), 0o644))
				configure := func(from string, args ...string) {
					rig.Host(t, append([]string{filepath.Join(lab.PayloadDir, from, "runsc"), "rdma", "configure", "--runtime=" + engine, "--config=" + path}, args...)...)
				}
				configure(release, "--", "--rdmaproxy-pin-limit=33%")
				configure("bin")
				assert.Equal(t, 2, strings.Count(rig.Host(t, "sh", "-c", "cat "+dir+"/*"), "33%"), "both runtimes have the flag")
				configure("bin", "--remove")
				assert.Equal(t, original, rig.Host(t, "sh", "-c", "cat "+dir+"/*"))
			})
		}
	}
}
