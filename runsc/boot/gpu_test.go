//go:build rdmahooks

package boot

import (
	"os"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/abi/nvgpu"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/gpu"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/nvidia"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// These tests run gVisor's memory manager, fd table and nvproxy, and our device
// file. The NIC's driver is simulated, and no GPU's driver takes part.

const (
	mib    = 1 << 20
	budget = 64 * mib
)

// nic is a simulated host driver that accepts every request, but for a bad dma-buf.
type nic struct {
	table   *abi.Table
	handles uint64
	// dmabuf is the last fd that was registered.
	dmabuf int
	memory int
}

func (n *nic) Ioctl(request []byte, _ bool) error {
	header := abi.ParseIoctlHeader(request)
	verb := n.table.Method(header.Object, header.Method)
	for at := abi.IoctlHeaderSize; at < len(request); at += abi.WireAttrSize {
		wire := abi.ParseWireAttr(request[at:])
		for _, field := range verb.Attrs[verb.Index(wire.ID)].Fields {
			switch field.Kind {
			case abi.NewHandle:
				n.handles++
				wire.Data = n.handles
				wire.Put(request[at:])
			case abi.UsedFD:
				n.dmabuf = int(int32(wire.Data))
				if !isOpen(n.dmabuf) {
					return unix.EBADF
				}
			}
		}
	}
	return nil
}

func (*nic) FD() int { return -1 }

func (n *nic) Close() { _ = unix.Close(n.memory) }

func (n *nic) Backing(_, _ uint64) (int, uint64, error) { return n.memory, 0, nil }

func isOpen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil
}

// gpuRig is a task with an open NIC, in a sandbox whose nvproxy reports to the proxy.
type gpuRig struct {
	*testing.T
	proxy   *proxy
	task    *kernel.Task
	nic     *nic
	device  *vfs.FileDescription
	scratch hostarch.Addr
	log     []string
}

func newGPURig(t *testing.T) *gpuRig {
	r := &gpuRig{T: t, task: newTask(t, "trainer"), proxy: newProxy(config.Config{HasGPU: true}, new(specs.Spec), 1<<40, nil)}
	r.proxy.setUp(account.Config{
		Pin:  pin.Config{Limit: pin.Limit{Bytes: budget}, HostMemory: 1 << 40},
		Warn: func(line string) { r.log = append(r.log, line) },
	})
	require.NoError(t, r.proxy.addContainer(&api.Container{ID: "trainer"}, nil))
	kernel.Ext, memmap.Ext = kernelExtension{proxy: r.proxy}, r.proxy

	r.nic = &nic{table: abi.NewTable(mlx5.Driver.Extension(driver.Options{})), memory: newMemfd(hostarch.PageSize)}
	node := r.task.Kernel().VFS().NewAnonVirtualDentry("uverbs0")
	r.device = must(r.proxy.files.Open(r.task, uverbs.Owner{Container: r.proxy.container("trainer").account, Device: verbs.Device{Name: "mlx5_0", DriverID: abi.DriverMLX5}},
		r.nic, node.Mount(), node.Dentry(), vfs.OpenOptions{Flags: linux.O_RDWR}))
	r.scratch = r.allocate(mib, hostarch.ReadWrite).Start
	must(r.send(r.request(r.nic.table.Method(abi.ObjectDevice, 3), verbgen.Method)))
	const allocPD = 3
	must(r.send(r.request(must(r.nic.table.Command(allocPD)), verbgen.InvokeWrite).Set("write_cmd", allocPD)))
	t.Cleanup(func() {
		r.device.DecRef(r.task)
		totals := r.totals()
		assert.Zero(t, totals.Pinned+totals.GPU+totals.Used[account.DeviceMemory])
	})
	return r
}

func (r *gpuRig) totals() account.Totals { return r.proxy.account.Totals() }

func (r *gpuRig) mmap(opts memmap.MMapOpts) hostarch.AddrRange {
	start := must(r.task.MemoryManager().MMap(r.task, opts))
	return hostarch.AddrRange{Start: start, End: start + hostarch.Addr(opts.Length)}
}

func (r *gpuRig) allocate(length uint64, perms hostarch.AccessType) hostarch.AddrRange {
	return r.mmap(memmap.MMapOpts{Length: length, Private: true, Perms: perms, MaxPerms: hostarch.AnyAccess})
}

// mapDevice maps a page that is not host memory.
func (r *gpuRig) mapDevice() hostarch.AddrRange {
	opts := memmap.MMapOpts{Length: hostarch.PageSize, Perms: hostarch.ReadWrite, MaxPerms: hostarch.ReadWrite}
	require.NoError(r, r.device.ConfigureMMap(r.task, &opts))
	defer opts.MappingIdentity.DecRef(r.task)
	ar := r.mmap(opts)
	r.Cleanup(func() { require.NoError(r, r.task.MemoryManager().MUnmap(r.task, ar.Start, uint64(ar.Length()))) })
	return ar
}

// request holds the attributes that the verb must have, zeroed. The PD's handle is zero.
func (r *gpuRig) request(verb *abi.Verb, encoding verbgen.Encoding) *verbgen.Request {
	request := &verbgen.Request{Form: verbgen.Form{Verb: verb, Encoding: encoding}}
	for i := range verb.Attrs {
		if attr := &verb.Attrs[i]; attr.Required || (verb.Command != nil && attr.Layout != nil) || attr.Name == "UVERBS_ATTR_REG_MR_ADDR" {
			request.Add(attr)
		}
	}
	return request
}

func (r *gpuRig) send(request *verbgen.Request) (handle uint64, err error) {
	image := request.Encode(uint64(r.scratch), abi.DriverMLX5)
	must(r.task.CopyOutBytes(r.scratch, image.Bytes))
	_, err = r.device.Ioctl(r.task, nil, 0, arch.SyscallArguments{1: {Value: abi.VerbsIoctl}, 2: {Value: uintptr(image.Addr)}})
	return r.nic.handles, err
}

func (r *gpuRig) register(ar hostarch.AddrRange) (uint64, error) {
	return r.send(r.request(r.nic.table.Method(abi.ObjectMR, 5), verbgen.Method).SetParam(abi.ParamAccess, abi.AccessLocalWrite).
		SetParam(abi.ParamStart, uint64(ar.Start)).SetParam(abi.ParamIOVA, uint64(ar.Start)).SetParam(abi.ParamLength, uint64(ar.Length())))
}

func (r *gpuRig) registerDMABuf(fd int32, length uint64) (uint64, error) {
	return r.send(r.request(r.nic.table.Method(abi.ObjectMR, 4), verbgen.Method).
		SetParam(abi.ParamBufferFD, uint64(fd)).SetParam(abi.ParamLength, length))
}

func (r *gpuRig) deregister(handle uint64) {
	must(r.send(r.request(r.nic.table.Destructor(abi.ObjectMR), verbgen.Method).SetParam(abi.ParamSubject, handle)))
}

// cudaHostRegister does what nvproxy does for that call, up to the driver's part.
func (r *gpuRig) cudaHostRegister(ar hostarch.AddrRange) (mirror uintptr, unregister func(), err error) {
	call := nvidia.Meter{Tracker: r.proxy.gpu, Payer: r.proxy.gpuPayer}.Begin(r.task, "")
	mirror, err = call.Pin(ar, hostarch.ReadWrite)
	return mirror, call.End, err
}

// pinned reports whether anything but the task's mapping holds a page of a range.
func (r *gpuRig) pinned(ar hostarch.AddrRange) bool {
	ranges := must(r.task.MemoryManager().Pin(r.task, ar, hostarch.Read, true))
	mm.Unpin(ranges)
	for _, pr := range ranges {
		if !r.task.Kernel().MemoryFile().HasUniqueRef(pr.FileRange()) {
			return true
		}
	}
	return false
}

func TestDMABufIsHeldForTheRegionsLife(t *testing.T) {
	r, hostFD := newGPURig(t), newMemfd(0)
	fd := must(newDMABufFD(r.task, int32(hostFD)))
	region := must(r.registerDMABuf(fd, 80<<30))
	assert.Equal(t, hostFD, r.nic.dmabuf)
	assert.NotEqual(t, int(fd), hostFD)
	assert.EqualValues(t, 80<<30, r.totals().Used[account.DeviceMemory])
	assert.Zero(t, r.totals().Pinned, "it is far above the pin budget, and not charged to it")

	r.task.FDTable().Remove(r.task, fd).DecRef(r.task)
	assert.True(t, isOpen(hostFD))
	r.deregister(region)
	assert.False(t, isOpen(hostFD))
	assert.Zero(t, r.totals().Used[account.DeviceMemory])
}

func TestOtherFDsGetLinuxsAnswers(t *testing.T) {
	r := newGPURig(t)
	notDMABuf := must(r.task.NewFDFrom(0, r.device, kernel.FDFlags{}))
	for fd, want := range map[int32]unix.Errno{-1: unix.EBADF, int32(r.nic.memory): unix.EBADF, notDMABuf: unix.EINVAL} {
		_, err := r.registerDMABuf(fd, mib)
		assert.Equal(t, want, err, "fd %d", fd)
		assert.Zero(t, r.totals().Used[account.DeviceMemory])
	}
	r.task.FDTable().Remove(r.task, notDMABuf).DecRef(r.task)
	assert.Empty(t, r.log)
}

func TestOnlyAGPUsAddressGetsAHint(t *testing.T) {
	for cause, memory := range map[string]func(*gpuRig) hostarch.AddrRange{
		"ibv_reg_dmabuf_mr": func(r *gpuRig) hostarch.AddrRange { return r.allocate(2*mib, hostarch.NoAccess) },
		"RDMA device's own": (*gpuRig).mapDevice,
		"not all mapped":    func(*gpuRig) hostarch.AddrRange { return hostarch.AddrRange{Start: mib, End: 2 * mib} },
	} {
		t.Run(cause, func(t *testing.T) {
			r := newGPURig(t)
			_, err := r.register(memory(r))
			assert.Equal(t, unix.EFAULT, err)
			log := strings.Join(r.log, "\n")
			assert.Contains(t, log, cause)
			assert.Equal(t, cause == "ibv_reg_dmabuf_mr", strings.Contains(log, "GPU"), log)
			assert.Zero(t, r.totals().Pinned)
		})
	}
}

func TestCUDAPinsCountOnceUnderTheirOwnKind(t *testing.T) {
	r := newGPURig(t)
	buffer := r.allocate(40*mib, hostarch.ReadWrite)
	must(r.task.CopyOutBytes(buffer.End-4, []byte("last")))
	mirror, unregister, err := r.cudaHostRegister(buffer)
	require.NoError(t, err)
	assert.Equal(t, pin.Usage{Pinned: 40 * mib, Peak: 40 * mib, Limit: budget, GPU: 40 * mib}, r.totals().Usage)
	assert.Zero(t, r.proxy.account.Ledger().Locked(r.task.MemoryManager()), "Linux does not count these against RLIMIT_MEMLOCK")
	listed := r.proxy.account.Containers()[0].Regions
	require.Len(t, listed, 1)
	assert.Equal(t, "gpu cuda", listed[0].Purpose.String()+" "+listed[0].Command)

	self, last := must(os.Open("/proc/self/mem")), make([]byte, 4)
	defer self.Close()
	must(self.ReadAt(last, int64(mirror)+40*mib-4))
	assert.Equal(t, "last", string(last), "what the GPU's driver would pin")

	region := must(r.register(buffer))
	assert.Equal(t, pin.Usage{Pinned: 40 * mib, Peak: 40 * mib, Limit: budget, GPU: 40 * mib, Regions: 40 * mib}, r.totals().Usage)
	unregister()
	assert.Equal(t, pin.Usage{Pinned: 40 * mib, Peak: 40 * mib, Limit: budget, Regions: 40 * mib}, r.totals().Usage)
	r.deregister(region)
	assert.False(t, r.pinned(buffer))
}

func TestCUDAAndRDMAShareOneBudget(t *testing.T) {
	r := newGPURig(t)
	first, second := r.allocate(40*mib, hostarch.ReadWrite), r.allocate(40*mib, hostarch.ReadWrite)
	_, unregister, err := r.cudaHostRegister(first)
	require.NoError(t, err)
	assert.True(t, r.pinned(first))
	_, err = r.register(second)
	assert.Equal(t, unix.ENOMEM, err)

	unregister()
	must(r.register(second))
	_, _, err = r.cudaHostRegister(first)
	assert.Equal(t, nvproxy.Status(gpu.NoMemory), err)
	assert.False(t, r.pinned(first))
	assert.EqualValues(t, 2, r.totals().Refusals[refusal.Sandbox])
}

func TestFailedCUDAPinLeavesNothing(t *testing.T) {
	r := newGPURig(t)
	buffer := r.allocate(40*mib, hostarch.ReadWrite)
	require.NoError(t, r.task.MemoryManager().MUnmap(r.task, buffer.End-mib, mib/2))
	_, _, err := r.cudaHostRegister(buffer)
	assert.Equal(t, nvproxy.Status(nvgpu.NV_ERR_INVALID_ADDRESS), err)
	assert.False(t, r.pinned(hostarch.AddrRange{Start: buffer.Start, End: buffer.End - mib}))
}

// That is how a GPU gets to ring a NIC's doorbell.
func TestCUDAMayPinADevicesPageForFree(t *testing.T) {
	r := newGPURig(t)
	mirror, unregister, err := r.cudaHostRegister(r.mapDevice())
	require.NoError(t, err)
	assert.NotZero(t, mirror)
	assert.Zero(t, r.totals().Pinned)
	unregister()

	// That has not ended the prefaulting of host memory.
	before := must(r.task.Kernel().MemoryFile().TotalUsage())
	_, unregister, err = r.cudaHostRegister(r.allocate(8*mib, hostarch.ReadWrite))
	require.NoError(t, err)
	assert.GreaterOrEqual(t, must(r.task.Kernel().MemoryFile().TotalUsage()), before+8*mib)
	unregister()
}

func TestCUDAPinsAreChargedToTheTasksContainer(t *testing.T) {
	r := newGPURig(t)
	require.NoError(t, r.proxy.addContainer(&api.Container{ID: "sidecar", PinLimit: pin.Limit{Bytes: 8 * mib}}, nil))
	r.task = newTask(t, "sidecar")
	_, _, err := r.cudaHostRegister(r.allocate(16*mib, hostarch.ReadWrite))
	assert.Equal(t, nvproxy.Status(gpu.NoMemory), err)
	_, unregister, err := r.cudaHostRegister(r.allocate(4*mib, hostarch.ReadWrite))
	require.NoError(t, err)
	defer unregister()
	for _, c := range r.proxy.account.Containers() {
		assert.EqualValues(t, map[string]int{"sidecar": 4 * mib}[c.ID], c.Totals.GPU, c.ID)
	}
}
