package uverbs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Filters returns the system calls that the proxy needs beyond the Sentry's own.
func Filters() seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_IOCTL: seccomp.PerArg{seccomp.NonNegativeFD{}, seccomp.EqualTo(abi.VerbsIoctl)},
		// Only the form that duplicates a shared mapping, for mirrors.
		unix.SYS_MREMAP: seccomp.PerArg{
			seccomp.AnyValue{}, seccomp.EqualTo(0), seccomp.AnyValue{},
			seccomp.EqualTo(unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED),
		},
	})
}
