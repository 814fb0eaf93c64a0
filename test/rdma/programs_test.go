//go:build lab

package rdma_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// program is an unmodified tool that runs as a server and a client.
type program struct {
	command string
	// success matches the client's output.
	success string
}

const (
	pingpongDone = `20 iters in`
	bandwidthRow = `(?m)^ *65536 +20 `
	smallRow     = `(?m)^ *[28] +20 `
)

var (
	mainPrograms = []program{
		{"ibv_rc_pingpong -c", pingpongDone},
		{"ibv_rc_pingpong -c -e", pingpongDone},
		{"ib_write_bw", bandwidthRow},
		{"ib_read_bw", bandwidthRow},
		{"ib_send_bw", bandwidthRow},
	}
	morePrograms = []program{
		{"ibv_rc_pingpong -c -N", pingpongDone},
		{"ibv_uc_pingpong -c", pingpongDone},
		{"ibv_ud_pingpong -c", pingpongDone},
		{"ibv_srq_pingpong -c -q 4", pingpongDone},
		{"ib_atomic_bw", smallRow},
	}
	latencyPrograms = []program{
		{"ib_write_lat", smallRow},
		{"ib_read_lat", smallRow},
		{"ib_send_lat", smallRow},
		{"ib_atomic_lat", smallRow},
		{"ib_send_lat -e -c UD", smallRow},
	}
)

func runPrograms(t *testing.T, server, client *rig.Container, programs []program) {
	for _, p := range programs {
		t.Run(p.command, func(t *testing.T) {
			port := rig.Port()
			argv := append(strings.Fields(p.command), "-d", rig.Device(), "-p", port, "-n", "20")
			if strings.HasPrefix(p.command, "ibv_") {
				argv = append(argv, "-g", rig.GID())
			} else {
				argv = append(argv, "-x", rig.GID(), "-F")
			}
			listener := server.Exec(t, argv...)
			server.WaitListening(t, listener, port)
			assert.Regexp(t, p.success, client.Run(t, append(argv, "127.0.0.1")...))
			assert.NotContains(t, listener.Succeed(t), "invalid data")
		})
	}
}

func TestPrograms(t *testing.T) {
	rig.Slow(t)
	server, client := rig.Start(t, rig.Config{}), rig.Start(t, rig.Config{})
	native := rig.Start(t, rig.Config{Runtime: rig.Native})

	t.Run("ibv_devices and ibv_devinfo", func(t *testing.T) {
		assert.Regexp(t, rig.Device()+`\s+[0-9a-f]{16}`, client.Run(t, "ibv_devices"))
		devinfo := func(c *rig.Container) []string {
			return withoutOnDemandPaging(c.Run(t, "ibv_devinfo", "-v", "-d", rig.Device()))
		}
		assert.Equal(t, devinfo(native), devinfo(client))
	})
	t.Run("between sandboxes", func(t *testing.T) { runPrograms(t, server, client, mainPrograms) })
	t.Run("with a native peer", func(t *testing.T) {
		rig.Thorough(t)
		runPrograms(t, native, client, mainPrograms)
	})
	t.Run("other transports", func(t *testing.T) {
		rig.Thorough(t)
		rig.OnKernel(t, olderKernel)
		runPrograms(t, server, client, morePrograms)
	})
	t.Run("latency", func(t *testing.T) {
		rig.Thorough(t)
		runPrograms(t, server, client, latencyPrograms)
	})
	t.Run("ibv_xsrq_pingpong fails as on the host", func(t *testing.T) {
		if !rig.SoftRoCE() {
			t.Skip("only Soft-RoCE is known to have no XRC")
		}
		for _, c := range []*rig.Container{native, client} {
			assert.Contains(t, c.Shell(t, "! ibv_xsrq_pingpong -d "+rig.Device()+" -g "+rig.GID()), "Couldn't Open the XRC Domain 95")
		}
	})
	t.Run("kvm", func(t *testing.T) {
		rig.LabOnly(t)
		rig.Thorough(t)
		runPrograms(t, server, rig.Start(t, rig.Config{Platform: "kvm"}), mainPrograms)
	})
}

// withoutOnDemandPaging returns the lines of ibv_devinfo that a sandbox must share with the host.
func withoutOnDemandPaging(devinfo string) []string {
	inODP := false
	return slices.DeleteFunc(strings.Split(devinfo, "\n"), func(line string) bool {
		// A field's flags follow it, one to a line.
		if !strings.HasPrefix(line, "\t\t\t\t\t") {
			inODP = strings.Contains(line, "odp_caps") || strings.Contains(line, "device_cap_flags_ex")
		}
		return inODP
	})
}
