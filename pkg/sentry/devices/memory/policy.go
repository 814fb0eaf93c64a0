//go:build rdmahooks

package memory

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

var _ pin.Placer = Task{}

// Policies implements pin.Placer.Policies. Where mbind has set none, the calling thread's holds.
func (t Task) Policies(start, length uint64) (list []pin.Policy) {
	ownMode, ownNodes := t.t.NumaPolicy()
	local, ar := uint64(1)<<kernel.Ext.NodeOf(t.t, t.t.CPU()), addrRange(start, length)
	t.t.MemoryManager().ForEachNumaPolicy(ar, func(part hostarch.AddrRange, mode linux.NumaPolicy, nodes uint64, private bool) {
		if mode == linux.MPOL_DEFAULT {
			mode, nodes = ownMode, ownNodes
		}
		switch mode &^= linux.MPOL_MODE_FLAGS; mode {
		case linux.MPOL_LOCAL:
			nodes = local
		case linux.MPOL_PREFERRED:
			nodes &= -nodes
		default:
		}
		list = append(list, pin.Policy{
			Start: start + uint64(part.Start-ar.Start), Length: uint64(part.Length()), Nodes: nodes,
			Binds: mode == linux.MPOL_BIND, Interleaves: mode == linux.MPOL_INTERLEAVE, Private: private,
		})
	})
	return list
}

// Unmap implements pin.Placer.Unmap.
func (t Task) Unmap(start, length uint64) {
	t.t.MemoryManager().UnmapFromPlatform(addrRange(start, length))
}
