package rdmaproxy

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	gsync "gvisor.dev/gvisor/pkg/sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// File is one open uverbs file. Its methods may be called concurrently, apart
// from Close.
type File struct {
	container    *Container
	device       Device
	deviceCounts *deviceCounts
	host         Host
	table        *abi.Table
	rules        driver.Context

	// gate lets shutdown wait for running requests, and never makes one wait.
	gate         gsync.Gate
	shutdownOnce sync.Once
	hasContext   atomic.Bool

	// moving is read-locked while a region moves to other pages, and keeps windows
	// from growing meanwhile.
	moving  sync.RWMutex
	windows atomic.Int64

	// mu is held only to read or change the maps. Doorbells never take it.
	mu      sync.Mutex
	objects map[uint32]*object       // guarded by mu
	queues  map[uint64]*queue        // guarded by mu
	serial  uint64                   // guarded by mu
	shared  map[sharedKey]*sharedPin // guarded by mu
}

// Ioctl serves RDMA_VERBS_IOCTL, whose header is at addr.
func (f *File) Ioctl(t Task, addr uint64) error {
	r := newRequest(f, t)
	return r.finish(r.decodeIoctl(addr))
}

// Write serves a write(2) of count bytes at addr, whole or not at all.
func (f *File) Write(t Task, addr, count uint64) error {
	r := newRequest(f, t)
	return r.finish(r.decodeWrite(addr, count))
}

// finish serves a request that has been decoded, or failed to be, and frees it.
func (r *request) finish(err error) error {
	s := r.file.container.sandbox
	op := abi.OpUnknown
	if r.verb != nil {
		op = r.verb.Op
	}
	var start time.Time
	if s.config.Trace != nil || op == abi.OpRegMR {
		start = time.Now()
	}
	if err == nil {
		err = r.serve()
	}
	result := ResultOK
	if err != nil {
		result, err = r.classify(err)
	} else if op == abi.OpRegMR && s.config.Registered != nil {
		s.config.Registered(time.Since(start))
	}
	s.verbs[op][result].Add(1)
	if s.config.Trace != nil {
		s.config.Trace(r.describe(err, time.Since(start)))
	}
	r.free()
	return err
}

func (r *request) serve() error {
	if !r.file.gate.Enter() {
		// Its container has stopped. Linux answers so once a device is gone.
		return unix.EIO
	}
	defer r.file.gate.Leave()
	defer r.unwind()

	if err := r.validate(); err != nil {
		return err
	}
	if err := r.authorise(); err != nil {
		return err
	}
	r.stage()
	if err := r.reserve(); err != nil {
		return err
	}
	if err := r.translate(); err != nil {
		return err
	}
	err := r.callHost()
	if err == nil {
		err = r.commit()
	}
	if fault := r.copyOut(err == nil); fault != nil {
		err = fault
	}
	if err != nil {
		r.rollBack()
	}
	return err
}

func (r *request) classify(err error) (Result, error) {
	if _, ok := err.(unix.Errno); ok { //nolint:errorlint // Only a bare errno is Linux's own answer.
		return ResultError, err
	}
	errno := r.file.container.report(r.name(), err)
	if _, declined := errors.AsType[*driver.Declined](err); declined || errno == err {
		return ResultError, errno
	}
	return ResultRefused, errno
}
