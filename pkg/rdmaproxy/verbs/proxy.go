// Package verbs stands between a sandbox and the host's uverbs files. It sees the calling
// task and the host only through interfaces. Its errors are unix.Errno values, or a Task's own.
//
// A File keeps a record of each object. Every request is decoded into one form, and then
// takes the steps of serve in pipeline.go. All that is particular to one verb is its rule.
package verbs

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// maxOwnCalls bounds the host threads that tear files down. The sandbox's requests have a
// bound of their own, so that they cannot hold up a revoke.
const maxOwnCalls = 16

// Config sets up the verbs of one sandbox.
type Config struct {
	Drivers driver.Options
	// HasGPU says that an address which cannot be pinned may be a GPU's.
	HasGPU bool
	// Pager is nil without on-demand paging.
	Pager *paging.Pager
	// Trace, if set, takes a line for each request.
	Trace func(line string)
	// Registered, if set, takes the duration of each successful registration.
	Registered func(time.Duration)
}

// Proxy holds what the files of one sandbox share.
type Proxy struct {
	config   Config
	sandbox  *account.Sandbox
	counts   [abi.NumOps][NumResults]atomic.Uint64
	ownCalls chan struct{}

	mu sync.Mutex
	// +checklocks:mu
	tables map[tableKey]*abi.Table
	// eventFiles is keyed by the host's fd.
	// +checklocks:mu
	eventFiles map[uint64]*eventFile
}

// New returns a proxy with no files.
func New(sandbox *account.Sandbox, config Config) *Proxy {
	return &Proxy{
		config: config, sandbox: sandbox, ownCalls: make(chan struct{}, maxOwnCalls),
		tables: make(map[tableKey]*abi.Table), eventFiles: make(map[uint64]*eventFile),
	}
}

// Count returns how many requests of one op ended in one way.
func (p *Proxy) Count(op abi.Op, result Result) uint64 { return p.counts[op][result].Load() }

type tableKey struct {
	driver  *driver.Driver
	options driver.Options
}

func (p *Proxy) table(d *driver.Driver, options driver.Options) *abi.Table {
	key := tableKey{d, options}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tables[key] == nil {
		p.tables[key] = abi.NewTable(d.Extension(options))
	}
	return p.tables[key]
}

// ownCall runs a host call that no task waits for.
func (p *Proxy) ownCall(call func()) {
	p.ownCalls <- struct{}{}
	defer func() { <-p.ownCalls }()
	call()
}
