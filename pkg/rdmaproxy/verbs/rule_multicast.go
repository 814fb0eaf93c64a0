package verbs

import (
	"net/netip"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Attachments are remembered, since they keep a queue pair from being destroyed.
// Each counts as an object.

var attachMulticast = rule{
	check: func(r *request) error {
		return r.reach().CheckPeer(netip.AddrFrom16([16]byte(r.sentBytes(abi.ParamGroup))))
	},
	prepare: func(r *request) error {
		c := r.file.container
		if err := c.Take(account.Objects, 1); err != nil {
			return err
		}
		r.afterwards(func() { c.Give(account.Objects, 1) })
		return nil
	},
	commit: func(r *request) error {
		if o := r.subject; !o.groups[r.group()] {
			if o.groups == nil {
				o.groups = make(map[group]bool)
			}
			o.groups[r.group()] = true
			r.file.container.Add(account.Objects, 1)
		}
		return nil
	},
}

var detachMulticast = rule{
	unthrottled: true,
	commit: func(r *request) error {
		if r.subject.groups[r.group()] {
			delete(r.subject.groups, r.group())
			r.file.container.Give(account.Objects, 1)
		}
		return nil
	},
}

func (r *request) group() group { return group(r.args[abi.IndexCoreIn].input) }

// detachAll has the host detach a locked queue pair from its groups. If that fails,
// so does destroying the queue pair.
func (f *File) detachAll(o *object) {
	for g := range o.groups {
		r := f.internalCommand(abi.CommandDetachMulticast)
		copy(r.args[abi.IndexCoreIn].input, g[:])
		r.stage()
		_ = r.callHost()
		r.free()
	}
}
