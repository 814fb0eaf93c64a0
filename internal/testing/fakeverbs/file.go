package fakeverbs

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// BufferSize is the length of a client's Buffer.
const BufferSize = 256 << 10

// File is an open device.
type File struct {
	Proxy *verbs.File
	Host  *Host

	w         *World
	owner     *account.Container
	closeOnce sync.Once
}

// Client is a thread that uses a file.
type Client struct {
	*verbgen.Client
	*File
	Thread *Thread
}

// Table returns a driver's table, as the proxy builds it.
func (w *World) Table(d *driver.Driver) *abi.Table {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tables[d] == nil {
		w.tables[d] = abi.NewTable(d.Extension(w.options))
	}
	return w.tables[d]
}

// OpenFile opens a driver's device, which is called as the driver with a 0 added.
func (w *World) OpenFile(c *account.Container, d *driver.Driver) (*File, error) {
	f := &File{w: w, owner: c, Host: &Host{w: w, driverID: d.ID, table: w.Table(d), objects: make(map[uint32]*object)}}
	var err error
	if f.Proxy, err = w.Proxy.Open(c, verbs.Device{Name: d.Name + "0", DriverID: d.ID}, f.Host); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.files[f] = struct{}{}
	return f, nil
}

// Open returns a new thread of the world's task, on a new file with a context.
func (w *World) Open(tb testing.TB, d *driver.Driver) *Client {
	tb.Helper()
	f, err := w.OpenFile(w.Container, d)
	if err != nil {
		tb.Fatalf("opening %s: %v", d.Name, err)
	}
	c := f.NewClient(w.Task)
	if err := c.GetContext(); err != nil {
		tb.Fatalf("getting a context of %s: %v", d.Name, err)
	}
	return c
}

// NewClient starts a thread, with memory and fds for its requests. Its Buffer is scattered.
func (f *File) NewClient(t *Task) *Client {
	thread := t.NewThread()
	env := verbgen.Env{
		Scratch: thread.Scratch, ScratchAddr: ScratchAddr,
		Buffer: t.Map(BufferSize, Scattered), ReadOnly: t.Map(verbgen.RegionSize, ReadOnly), Unmapped: Unmapped,
		FDs: make(map[abi.FDKind]int32),
	}
	for _, kind := range []abi.FDKind{abi.FDDMABuf, abi.FDInode, abi.FDEventFD} {
		env.FDs[kind] = t.OpenFD(kind)
	}
	return f.attach(thread, env)
}

// On returns a client of another file, with the same thread, memory and fds.
func (c *Client) On(f *File) *Client { return f.attach(c.Thread, c.Env) }

func (f *File) attach(thread *Thread, env verbgen.Env) *Client {
	env.Table, env.DriverID = f.Host.table, f.Host.driverID
	return &Client{Client: verbgen.NewClient(caller{f.Proxy, thread}, env), File: f, Thread: thread}
}

// Close closes the file, if it is open.
func (f *File) Close() {
	f.closeOnce.Do(func() {
		f.Proxy.Close()
		f.w.mu.Lock()
		defer f.w.mu.Unlock()
		if !f.Host.closed {
			f.w.violateLocked("the host's file was left open")
		}
		// Closing frees nothing while the host's file has other references.
		if len(f.Host.objects) == 0 {
			delete(f.w.files, f)
		}
	})
}

type caller struct {
	file   *verbs.File
	thread *Thread
}

func (c caller) Ioctl(addr uint64) error        { return c.file.Ioctl(c.thread, addr) }
func (c caller) Write(addr, count uint64) error { return c.file.Write(c.thread, addr, count) }

// EndContainer takes back what a container's files hold, by the steps of a revoke.
func (w *World) EndContainer(c *account.Container) {
	c.Close()
	w.mu.Lock()
	files := slices.DeleteFunc(slices.Collect(maps.Keys(w.files)), func(f *File) bool { return f.owner != c })
	w.mu.Unlock()
	for _, f := range files {
		f.Proxy.Stop()
	}
	for _, f := range files {
		f.Proxy.Empty()
	}
}
