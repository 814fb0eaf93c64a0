package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/container"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/suite"
)

// hostFlags are the flags of the commands that start containers.
type hostFlags struct {
	config                        container.Config
	runscFlags, perftestFlags     string
	peer, peerAddress, peerDevice string
	tcpPort                       int
	sampleTime, timeout           time.Duration
}

func (h *hostFlags) register(f *flag.FlagSet) {
	f.StringVar(&h.config.Device, "device", "", "RDMA device (default: the first with an active port)")
	f.IntVar(&h.config.Port, "ib-port", 1, "port of the device")
	f.IntVar(&h.config.GIDIndex, "gid-index", -1, "GID index; -1 prefers RoCE v2 over IPv4")
	f.StringVar(&h.config.Address, "address", "", "the port's IP address, for connect/cm (default: that of the GID)")
	f.StringVar(&h.config.Runc, "runc", "runc", "the runc program")
	f.StringVar(&h.config.Runsc, "runsc", "", "the runsc program (default: the one beside this program, or on PATH)")
	f.StringVar(&h.runscFlags, "runsc-flags", "", "more flags for runsc, separated by spaces")
	f.StringVar(&h.perftestFlags, "perftest-flags", "", "more flags for both ends of perftest, separated by spaces")
	f.StringVar(&h.peer, "peer", "", "shell `command` that runs rdmaproxy-bench as root on a second host, for perftest's server")
	f.StringVar(&h.peerAddress, "peer-address", "", "IPv4 address or name that reaches the peer over TCP (default: that of its GID, or its host name)")
	f.StringVar(&h.peerDevice, "peer-device", "", "the peer's RDMA device (default: as --device)")
	f.IntVar(&h.tcpPort, "tcp-port", 18515, "port on which perftest's ends meet")
	f.DurationVar(&h.sampleTime, "sample-time", 500*time.Millisecond, "rough length of the timed part of a sample")
	f.DurationVar(&h.timeout, "timeout", 3*time.Minute, "time after which a sample counts as failed")
}

// sampler checks the hosts and returns a sampler for them. It starts nothing.
func (h *hostFlags) sampler(ctx context.Context, runtimes int) (*suite.Sampler, error) {
	switch {
	case h.sampleTime <= 0 || h.timeout <= h.sampleTime:
		return nil, usagef("--sample-time must be positive, and --timeout longer")
	case h.tcpPort < 1 || h.tcpPort > 65535:
		return nil, usagef("--tcp-port must be between 1 and 65535")
	case h.peer == "" && (h.peerAddress != "" || h.peerDevice != ""):
		return nil, usagef("--peer-address and --peer-device need --peer")
	}
	h.config.RunscFlags = strings.Fields(h.runscFlags)
	s := &suite.Sampler{
		TCPPort: h.tcpPort, PerftestFlags: strings.Fields(h.perftestFlags),
		SampleTime: h.sampleTime, Timeout: h.timeout, Runtimes: runtimes,
		Warn: func(err error) { fmt.Fprintln(os.Stderr, "warning: removing a container:", err) },
	}
	ctx, cancel := context.WithTimeoutCause(ctx, h.timeout, fmt.Errorf("no answer in %v", h.timeout))
	defer cancel()
	var err error
	if s.Client, err = describe(ctx, &container.Local{Config: h.config}); err != nil {
		return nil, err
	}
	s.Server = s.Client
	if h.peer != "" {
		config := h.config
		config.Device, config.Address = cmp.Or(h.peerDevice, config.Device), ""
		if s.Server, err = describe(ctx, &container.Peer{Command: h.peer, Config: config}); err != nil {
			return nil, err
		}
		s.ServerAddress = cmp.Or(h.peerAddress, s.Server.Port.IP, s.Server.Description.Host.Name)
	}
	return s, nil
}

func describe(ctx context.Context, host container.Host) (suite.Node, error) {
	d, err := host.Describe(ctx)
	for _, warning := range d.Warnings {
		fmt.Fprintf(os.Stderr, "warning: on %s, %s\n", d.Host.Name, warning)
	}
	return suite.Node{Host: host, Description: d}, err
}
