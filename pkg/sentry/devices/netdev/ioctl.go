//go:build rdmahooks

package netdev

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// getInterfaceAddr serves SIOCGIFADDR, whose argument is at addr. Open MPI and
// UCX need it: gVisor's host networking lacks it, and netstack leaves out the
// address family, which they check.
func getInterfaceAddr(t *kernel.Task, addr hostarch.Addr) error {
	var req linux.IFReq
	if _, err := req.CopyIn(t, addr); err != nil {
		return err
	}
	if err := fillAddr(t.NetworkContext(), &req); err != nil {
		return err
	}
	_, err := req.CopyOut(t, addr)
	return err
}

func fillAddr(s inet.Stack, req *linux.IFReq) error {
	if s == nil {
		return linuxerr.ENODEV
	}
	for index, iface := range s.Interfaces() {
		if iface.Name != req.Name() {
			continue
		}
		for _, addr := range s.InterfaceAddrs()[index] {
			if addr.Family == linux.AF_INET {
				sockAddr := linux.SockAddrInet{Family: linux.AF_INET}
				copy(sockAddr.Addr[:], addr.Addr)
				sockAddr.MarshalBytes(req.Data[:])
				return nil
			}
		}
		return linuxerr.EADDRNOTAVAIL
	}
	return linuxerr.ENODEV
}
