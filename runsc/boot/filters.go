package boot

import (
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/sysfs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
)

// mayHaveCM reports whether any container of the sandbox with this root spec
// could be given rdma_cm. Only a pod has containers that are not known yet.
func mayHaveCM(root *specs.Spec) bool {
	if root.Process == nil || specutils.SpecContainerType(root) == specutils.ContainerTypeSandbox {
		return true
	}
	return root.Linux != nil && slices.ContainsFunc(root.Linux.Devices, func(dev specs.LinuxDevice) bool {
		return dev.Path == topology.DevDir+"/rdma_cm"
	})
}

// filters returns what the proxy adds to the Sentry's seccomp filter.
func filters(conf config.Config) seccomp.SyscallRules {
	rules := uverbs.Filters().Merge(sysfs.Filters()).Merge(nodebudget.Filters()).Merge(allowOpen(uverbsOpenFlags))
	if conf.CM {
		rules.Merge(allowOpen(cmOpenFlags))
	}
	if conf.ODP {
		rules.Merge(shadow.Filters())
	}
	if conf.DEVX != driver.DEVXOff {
		// An eventfd that DEVX is to signal moves to the host, with its count and its mode.
		for _, mode := range []int{0, unix.EFD_SEMAPHORE} {
			rules.Add(unix.SYS_EVENTFD2, seccomp.PerArg{seccomp.AnyValue{}, seccomp.EqualTo(unix.EFD_NONBLOCK | mode)})
		}
	}
	return rules
}

// allowOpen allows container.openHost with these flags.
func allowOpen(flags int) seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_OPENAT: seccomp.PerArg{
			seccomp.NonNegativeFD{},
			seccomp.AnyValue{},
			seccomp.EqualTo(flags | unix.O_LARGEFILE),
			seccomp.EqualTo(0),
		},
	})
}
