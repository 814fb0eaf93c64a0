package shadow

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Filters returns what the Sentry needs to keep shadows.
func Filters() seccomp.SyscallRules {
	return seccomp.NewSyscallRules().Add(unix.SYS_SOCKETPAIR, seccomp.PerArg{seccomp.EqualTo(unix.AF_UNIX), seccomp.EqualTo(socketType), seccomp.EqualTo(0)})
}

// ownFilter returns a shadow's seccomp program. It can open nothing, and make no memory executable.
func ownFilter() ([]byte, error) {
	anything, data := seccomp.AnyValue{}, seccomp.MaskedEqual(unix.PROT_EXEC, 0)
	ioctl := func(fd, command uintptr) seccomp.SyscallRule {
		return seccomp.PerArg{seccomp.EqualTo(fd), seccomp.EqualTo(command)}
	}
	own := seccomp.Or{seccomp.PerArg{seccomp.EqualTo(fdCommands)}, seccomp.PerArg{seccomp.EqualTo(fdFaults)}, seccomp.PerArg{seccomp.EqualTo(fdReports)}}
	rules := seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_READ:       own,
		unix.SYS_WRITE:      own,
		unix.SYS_RECVMSG:    seccomp.PerArg{seccomp.EqualTo(fdCommands)},
		unix.SYS_SETSOCKOPT: seccomp.PerArg{seccomp.EqualTo(fdReports), seccomp.EqualTo(unix.SOL_SOCKET), seccomp.EqualTo(unix.SO_RCVTIMEO)},
		unix.SYS_DUP3:       seccomp.PerArg{seccomp.EqualTo(fdLent)},
		unix.SYS_CLOSE:      seccomp.MatchAll{},
		unix.SYS_MMAP:       seccomp.PerArg{anything, anything, data},
		unix.SYS_MPROTECT:   seccomp.PerArg{anything, anything, data},
		unix.SYS_MUNMAP:     seccomp.MatchAll{},
		unix.SYS_CLONE:      seccomp.Or{seccomp.PerArg{seccomp.EqualTo(forkFlags)}, seccomp.PerArg{seccomp.EqualTo(threadFlags)}},
		unix.SYS_EXIT_GROUP: seccomp.MatchAll{},
		unix.SYS_IOCTL: seccomp.Or{
			ioctl(fdLent, abi.VerbsIoctl), ioctl(fdFaultDevice, newFaultFile),
			ioctl(fdFaults, faultAPI), ioctl(fdFaults, faultRegister), ioctl(fdFaults, faultWake),
		},
	})
	program, _, err := (&seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: rules, Action: seccomp.Allow}},
		Options:  seccomp.ProgramOptions{DefaultAction: seccomp.KillProcess, BadArchAction: seccomp.KillProcess},
	}).Build()
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.NativeEndian, program)
}
