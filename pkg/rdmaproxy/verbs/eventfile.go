package verbs

import (
	"sync/atomic"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

// eventFile is the proxy's record of a host fd of events.
type eventFile struct {
	container *account.Container
	// subscriptions is what the file adds to the count of objects.
	subscriptions atomic.Uint64
}

// addEventFile may displace the record of a file that has just been closed.
func (p *Proxy) addEventFile(c *account.Container, hostFD uint64) (closed func()) {
	e := &eventFile{container: c}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eventFiles[hostFD] = e
	return func() {
		p.mu.Lock()
		if p.eventFiles[hostFD] == e {
			delete(p.eventFiles, hostFD)
		}
		p.mu.Unlock()
		c.Give(account.EventFDs, 1)
		c.Give(account.Objects, e.subscriptions.Load())
	}
}

func (p *Proxy) eventFile(hostFD uint64) *eventFile {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.eventFiles[hostFD]
}

// Subscribe implements driver.Call. The request has borrowed the file, so that stays
// open meanwhile.
func (r *request) Subscribe(attr uint16, records uint64) error {
	e := r.file.proxy.eventFile(driver.Answered(r, attr))
	if e == nil {
		// The host refuses the fd.
		return nil
	}
	if err := e.container.Take(account.Objects, records); err != nil {
		return err
	}
	e.subscriptions.Add(records)
	r.onFailure(func() {
		e.subscriptions.Add(-records)
		e.container.Give(account.Objects, records)
	})
	return nil
}
