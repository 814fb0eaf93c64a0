// Package paging gives a device on-demand regions, as pins that follow a program's mappings.
//
// Each address space with such a region has a shadow, which maps the pinned pages at the program's
// own addresses. A page is pinned before the shadow maps it, and unpinned only after the shadow has
// dropped it. So a change that goes unnoticed can never lead a device to another owner's page.
package paging

import (
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

// maxShadows bounds a sandbox's host processes for paging.
const maxShadows = 64

var pageSize = uint64(os.Getpagesize())

// Memory is an address space that can be pinned from any goroutine.
type Memory interface {
	// AddressSpace, Process and Pin are those of a pin.Source.
	AddressSpace() any
	Process() (pid int32, command string)
	Pin(runs []pin.Run, start, length uint64, writable bool, allow func(pin.Copy) bool) ([]pin.Run, error)
	// NextMapping returns the first part of a range that the program may read, which may be empty.
	NextMapping(r shadow.Range) (part shadow.Range, writable bool)
	// Watch has changed called, under the address space's locks, for each range whose pages or
	// rights are about to change. Nil ends that.
	Watch(changed func(shadow.Range))
	// Lags says that the system call under way must not return before Pager.CatchUp has.
	Lags()
}

// Pager keeps a sandbox's shadows.
//
// Lock order: Pager.mu, space.mapMu, space.mu. The last is also taken under an address space's own.
type Pager struct {
	template *shadow.Template

	mu sync.Mutex
	// +checklocks:mu
	spaces map[any]*space
}

// New must come before the platform, as shadow.Start must.
func New() (*Pager, error) {
	template, err := shadow.Start()
	return &Pager{template: template, spaces: make(map[any]*space)}, err
}

// BeLazy has later regions pin only what a device touches. It borrows the host's /dev/userfaultfd,
// and needs a host that lets a device's fault wait.
func (p *Pager) BeLazy(faultDevice int) error { return p.template.SetFaultDevice(faultDevice) }

// IsLazy reports whether that was done, without which there are no implicit regions.
func (p *Pager) IsLazy() bool { return p.template.HasFaultDevice() }

// CatchUp returns once each shadow has followed the changes so far, or the waiter has to leave.
func (p *Pager) CatchUp(w pin.Waiter) {
	p.mu.Lock()
	spaces := slices.Collect(maps.Values(p.spaces))
	p.mu.Unlock()
	for _, s := range spaces {
		if s.catchUp(w) != nil {
			return
		}
	}
}

// join returns an address space's shadow, which the caller must leave.
func (p *Pager) join(memory Memory, c *account.Container) (*space, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.spaces[memory.AddressSpace()]
	switch {
	case s != nil && s.container != c:
		return nil, refusal.Unsupported("the process has on-demand regions of another container's")
	case s == nil && len(p.spaces) >= maxShadows:
		return nil, refusal.New(refusal.Contexts, "needs 1 more of the sandbox's %d processes with on-demand regions", maxShadows).
			Advising("use pinned regions in some of them")
	case s == nil:
		var err error
		if s, err = newSpace(p, memory, c); err != nil {
			return nil, err
		}
		p.spaces[memory.AddressSpace()] = s
		memory.Watch(s.changed)
	}
	s.users++
	return s, nil
}

func (p *Pager) leave(s *space) {
	p.mu.Lock()
	s.users--
	last := s.users == 0
	if last {
		s.memory.Watch(nil)
		delete(p.spaces, s.memory.AddressSpace())
	}
	p.mu.Unlock()
	if last {
		s.close()
	}
}
