// Command printfilter prints the Sentry's seccomp rules for each configuration
// without the RDMA proxy. It compiles against stock and patched gVisor alike.
package main

import (
	"fmt"
	"os"
	"regexp"

	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/platform/kvm"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	filter "gvisor.dev/gvisor/runsc/boot/filter/config"
)

func main() {
	for _, p := range []platform.Platform{new(systrap.Systrap), new(kvm.KVM)} {
		for hostFS := filter.HostFSNone; hostFS <= filter.HostFSReadWrite; hostFS++ {
			for _, hostNetwork := range []bool{false, true} {
				opts := filter.Options{Platform: p.SeccompInfo(), HostFS: hostFS, HostNetwork: hostNetwork, ProcSelfFD: 3, ControllerFD: 4}
				allow, deny := filter.Rules(opts)
				pid := regexp.MustCompile(fmt.Sprintf(`%#x\b`, os.Getpid()))
				fmt.Println(opts.ConfigKey(), pid.ReplaceAllString(allow.String(), "PID"), deny.String())
			}
		}
	}
}
