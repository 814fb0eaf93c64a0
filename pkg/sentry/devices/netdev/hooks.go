//go:build rdmahooks

package netdev

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// Extend returns an extension that is base, but has SIOCGIFADDR work as on Linux.
func Extend(base kernel.Extension) kernel.Extension { return extension{base} }

type extension struct{ kernel.Extension }

func (extension) GetInterfaceAddr(t *kernel.Task, addr hostarch.Addr) (bool, error) {
	return true, GetInterfaceAddr(t, addr)
}
