package cmd

import (
	"context"
	"flag"
	"os"

	"github.com/google/subcommands"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/doctor"
)

func init() { register(new(doctorCommand)) }

// doctorCommand is `runsc rdma doctor`.
type doctorCommand struct {
	json   bool
	device string
}

func (*doctorCommand) Name() string { return "doctor" }

func (*doctorCommand) Synopsis() string { return "check that RDMA works in a sandbox on this host" }

func (*doctorCommand) Usage() string {
	return `Usage: runsc rdma doctor [--device NAME] [--json]

Checks the host, then registers memory and moves bytes in a sandbox with the
host's ibv_rc_pingpong, or ibv_ud_pingpong on EFA. Each problem comes with a
command that fixes it. The exit status is 1 if RDMA would work on no device.

Flags before "rdma" apply to that sandbox.

Example:
  sudo runsc --platform=kvm rdma doctor --device mlx5_0

Flags:
`
}

func (c *doctorCommand) SetFlags(f *flag.FlagSet) {
	f.BoolVar(&c.json, "json", false, "print JSON")
	f.StringVar(&c.device, "device", "", "check only the device with this `name`")
}

func (c *doctorCommand) Execute(ctx context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	if f.NArg() != 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	conf, status := args[0].(*config.Config), args[1].(*unix.WaitStatus)
	self, err := os.Executable()
	if err != nil {
		return util.Errorf("finding runsc's own path: %v", err)
	}
	runsc := doctor.Runsc(append([]string{self}, conf.ToFlags()...))
	host := &doctor.Host{Root: "/", RequireDriver: requireDriver, GPU: gpuSupport(conf), Transfer: runsc.Transfer, Open: runsc.Open}
	if host.SidecarDir, err = gvisorbinaries.Dir(); err != nil {
		return util.Errorf("%v", err)
	}
	if host.RDMA, host.RDMAErr = probe.Host(); host.RDMAErr == nil {
		defer host.RDMA.Close()
	}

	report := doctor.Examine(ctx, host, c.device)
	if c.json {
		err = printJSON(os.Stdout, report)
	} else {
		err = report.Print(os.Stdout)
	}
	if err != nil {
		return util.Errorf("%v", err)
	}
	if !report.OK {
		*status = 1 << 8
	}
	return subcommands.ExitSuccess
}

func gpuSupport(conf *config.Config) doctor.GPU {
	gpu := doctor.GPU{On: conf.NVProxy}
	if conf.NVProxyDriverVersion == "" && !conf.NVProxyAllowUnsupportedDriver {
		nvproxy.Init()
		for _, version := range nvproxy.SupportedDrivers() {
			gpu.Versions = append(gpu.Versions, version.String())
		}
	}
	return gpu
}
