package verbs

import "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"

// sharedPin is a buffer that several objects of one file use. The host sees one
// address space for the whole sandbox, so only the mirror's address tells it
// whose buffer this is.
type sharedPin struct {
	file   *File
	key    sharedKey
	region *pin.Region
	mirror pin.Mirror
	// +checklocks:file.mu
	users int
}

type sharedKey struct {
	addressSpace any
	request      pin.Request
}

func (f *File) joinShared(key sharedKey) *sharedPin {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.shared[key]
	if p != nil {
		p.users++ // +checklocksignore: p.file is f.
	}
	return p
}

// offerShared may displace another request's pin, which then serves only its present users.
func (f *File) offerShared(p *sharedPin) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.shared == nil {
		f.shared = make(map[sharedKey]*sharedPin)
	}
	f.shared[p.key] = p
}

func (p *sharedPin) leave() {
	p.file.mu.Lock()
	p.users--
	last := p.users == 0
	if last && p.file.shared[p.key] == p {
		delete(p.file.shared, p.key)
	}
	p.file.mu.Unlock()
	if last {
		p.mirror.Close()
		p.region.Release()
	}
}
