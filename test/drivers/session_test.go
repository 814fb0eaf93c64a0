//go:build image

package drivers

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/all"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// setup says what to run a client against.
type setup struct {
	card    card
	options driver.Options
	// dropped lists the capabilities that the client lacks.
	dropped []int
	// budget is the pin budget, if it is not ample.
	budget uint64
	// overreach, if set, is kernel.overreach.
	overreach int
	// killAfter, if set, ends the client after so many requests.
	killAfter int
	// tamper, if set, may change each request before the proxy sees it. If it returns
	// false, the client is told that the request succeeded, and nobody sees it.
	tamper func(*session) bool
}

// outcome is what came of a client.
type outcome struct {
	err       error
	output    string
	log       []string
	requests  int
	queuePins int
	// errnos holds the answers to the requests that failed.
	errnos []error
	// mappings holds the kinds of memory that were mapped.
	mappings map[string]bool
}

// session joins one client, the proxy and the simulated kernel.
type session struct {
	*process
	outcome
	setup     setup
	sandbox   *account.Sandbox
	container *account.Container
	proxy     *verbs.Proxy
	file      *verbs.File
	// mapped holds the device mappings by their address in the client.
	mapped map[uint64]*deviceMapping
}

type deviceMapping struct {
	permit *verbs.Mapping
	entry  *entry
}

// The system calls that the client sends. See testdata/client/sandbox.c.
const (
	sysOpen = iota
	sysClose
	sysIoctl
	sysMap
	sysAllocate
	sysFree
	sysNewFD
)

// run runs the client to its end, and checks that it leaves nothing behind.
func (su setup) run(t *testing.T, cases ...string) outcome {
	t.Helper()
	s := &session{setup: su, mapped: make(map[uint64]*deviceMapping), outcome: outcome{mappings: make(map[string]bool)}}
	s.process = &process{
		t: t, options: su.options, dropped: su.dropped,
		blocks: make(map[uint64]uint64), pins: make(map[uint64]int), fds: make(map[int32]*sandboxFile),
	}
	s.host = &kernel{
		t: t, device: su.card.newDevice(), sandbox: s.process, overreach: su.overreach, memory: openMemory(t, os.Getpid()),
		objects: make(map[uint32]*object), fds: make(map[int32]*hostFile), entries: make(map[uint64]*entry),
	}
	defer s.host.memory.Close()
	s.sandbox = account.NewSandbox(account.Config{
		Pin:  pin.Config{HostMemory: 1 << 40, Limit: pin.Limit{Bytes: su.budget}},
		Warn: func(line string) { s.log = append(s.log, line) },
	})
	s.proxy = verbs.New(s.sandbox, verbs.Config{Drivers: su.options, HasGPU: true})
	s.container = s.sandbox.NewContainer(account.ContainerConfig{ID: "test"})

	arena := s.newArena()
	defer arena.Close()
	defer unix.Munmap(s.arena) //nolint:errcheck // It cannot fail.
	connection, theirs := socketPair(t)
	defer connection.Close()

	var output bytes.Buffer
	cmd := clientCommand(t, cases...)
	cmd.Env = []string{"SYSFS_PATH=" + su.card.driver.sysfs(t)}
	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = []*os.File{theirs, arena}, &output, &output
	require.NoError(t, cmd.Start())
	require.NoError(t, theirs.Close())
	s.memory = openMemory(t, cmd.Process.Pid)
	defer s.memory.Close()

	s.serve(connection)
	if su.killAfter != 0 {
		_ = cmd.Process.Kill()
	}
	s.err, s.output, s.queuePins = cmd.Wait(), output.String(), s.host.queuePins
	s.exit()
	return s.outcome
}

// succeed runs a client that must pass.
func (su setup) succeed(t *testing.T, cases ...string) outcome {
	t.Helper()
	o := su.run(t, cases...)
	require.NoError(t, o.err, "%s%v", o.output, o.log)
	require.Empty(t, o.output)
	return o
}

func (s *session) newArena() *os.File {
	fd, err := unix.MemfdCreate(arenaName, unix.MFD_CLOEXEC)
	require.NoError(s.t, err)
	require.NoError(s.t, unix.Ftruncate(fd, arenaSize))
	s.arena, err = unix.Mmap(fd, 0, arenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(s.t, err)
	s.arenaFD = fd
	return os.NewFile(uintptr(fd), arenaName)
}

func socketPair(t *testing.T) (ours, theirs *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	return os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
}

func openMemory(t *testing.T, pid int) *os.File {
	memory, err := os.OpenFile(filepath.Join("/proc", fmt.Sprint(pid), "mem"), os.O_RDWR, 0)
	require.NoError(t, err)
	return memory
}

func (s *session) serve(connection io.ReadWriter) {
	for s.setup.killAfter == 0 || s.requests < s.setup.killAfter {
		var args [4]uint64
		if binary.Read(connection, binary.LittleEndian, &args) != nil {
			return
		}
		result, err := s.syscall(args[0], args[1], args[2], args[3])
		if err != nil {
			require.IsType(s.t, unix.Errno(0), err)
			result = -uint64(err.(unix.Errno)) //nolint:errorlint // Checked above.
		}
		s.checkCharges()
		require.NoError(s.t, binary.Write(connection, binary.LittleEndian, result))
	}
}

func (s *session) syscall(number, a, b, c uint64) (result uint64, err error) {
	switch number {
	case sysOpen:
		require.Nil(s.t, s.file, "the device is opened once")
		s.file, err = s.proxy.Open(s.container, verbs.Device{Name: "sim0", DriverID: s.setup.card.driver.id}, s.host)
	case sysClose:
		s.closeFD(int32(a))
	case sysIoctl:
		s.requests++
		s.current = parse(s.memory, a)
		if s.setup.tamper != nil && !s.setup.tamper(s) {
			return 0, nil
		}
		s.current = parse(s.memory, a)
		if err = s.file.Ioctl(s.process, a); err != nil {
			s.errnos = append(s.errnos, err)
		}
		s.current = nil
	case sysMap:
		return s.mmap(a, b, c&unix.PROT_WRITE != 0)
	case sysAllocate:
		return s.allocate(a), nil
	case sysFree:
		s.free(a)
	case sysNewFD:
		kind, name := abi.FDDMABuf, "dma-buf"
		if a != 0 {
			kind, name = abi.FDEventFD, "eventfd"
		}
		return uint64(s.install(s.host.newFD(name), kind, func() {})), nil
	}
	return 0, err
}

// mmap asks the proxy and then the kernel, whose rules must agree.
func (s *session) mmap(offset, length uint64, writable bool) (uint64, error) {
	length = pageAlign(length)
	permit, err := s.file.Map(offset, length)
	e, hostErr := s.host.device.mmap(s.host, offset, length)
	if err != nil || hostErr != nil {
		assert.Error(s.t, hostErr, "the proxy refused offset %#x: %v", offset, err)
		if err == nil {
			permit.Close()
		}
		return 0, hostErr
	}
	caching := map[driver.MemoryType]string{driver.WriteBack: cached, driver.WriteCombining: combining, driver.Uncached: uncached}
	assert.Equal(s.t, e.caching, caching[permit.Type], "offset %#x", offset)
	assert.Equal(s.t, e.readOnly, permit.ReadOnly, "offset %#x: read-only", offset)
	assert.Equal(s.t, e.once, permit.Once, "offset %#x: once", offset)
	assert.False(s.t, writable && e.readOnly)

	addr := s.allocate(length)
	// A device's memory cannot be pinned.
	delete(s.blocks, addr-arenaBase)
	s.mapped[addr], s.mappings[e.caching] = &deviceMapping{permit, e}, true
	return addr, nil
}

func (s *session) free(addr uint64) {
	if m := s.mapped[addr]; m != nil {
		m.permit.Close()
		delete(s.mapped, addr)
	}
	delete(s.blocks, addr-arenaBase)
}

// checkCharges holds the proxy's figures against what the kernel has.
func (s *session) checkCharges() {
	var want struct{ regions, queues, queueMemory, deviceMemory uint64 }
	for _, u := range s.host.umems {
		if u.queue {
			want.queues += u.end - u.start + u.unused
		} else {
			want.regions += u.end - u.start
		}
	}
	rings := slices.Collect(maps.Values(s.host.entries))
	for _, m := range s.mapped {
		if !slices.Contains(rings, m.entry) {
			rings = append(rings, m.entry)
		}
	}
	for _, e := range rings {
		if e.allocated {
			want.queueMemory += e.length
		}
	}
	for _, o := range s.host.objects {
		bytes, _ := o.private.(deviceBytes)
		want.deviceMemory += uint64(bytes)
	}
	totals, got := s.sandbox.Totals(), want
	got.regions, got.queues, got.queueMemory, got.deviceMemory = totals.Regions, totals.Queues, totals.QueueMemory, totals.Used[account.DeviceMemory]
	require.Equal(s.t, want, got, "after %d requests", s.requests)
	require.Equal(s.t, uint64(len(s.pins))*pageSize, totals.Pinned)
}

// exit does what the end of a process does.
func (s *session) exit() {
	s.current = nil
	for addr := range s.mapped {
		s.free(addr)
	}
	for fd := range s.fds {
		s.closeFD(fd)
	}
	require.NotNil(s.t, s.file, "the client did not open the device: %s", s.output)
	s.file.Close()
	s.checkCharges()
	totals := s.sandbox.Totals()
	assert.True(s.t, s.host.closed)
	assert.Empty(s.t, s.pins)
	assert.Empty(s.t, s.host.fds)
	assert.Empty(s.t, totals.Objects)
	assert.Zero(s.t, totals.Used[account.Contexts]+totals.Used[account.EventFDs])
}
