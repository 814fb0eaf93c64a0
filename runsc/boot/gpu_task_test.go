//go:build rdmahooks

package boot

import (
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/cgroup2fs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/kernel/sched"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/loader"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/time"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// idlePlatform has address spaces in which nothing runs.
type idlePlatform struct{ platform.Platform }

func (idlePlatform) SupportsAddressSpaceIO() bool                { return false }
func (idlePlatform) HasCPUNumbers() bool                         { return false }
func (idlePlatform) MapUnit() uint64                             { return 0 }
func (idlePlatform) MinUserAddress() hostarch.Addr               { return 1 << 16 }
func (idlePlatform) MaxUserAddress() hostarch.Addr               { return 1 << 46 }
func (idlePlatform) NewContext(context.Context) platform.Context { return idleContext{} }

func (idlePlatform) NewAddressSpace(platform.AddressSpaceOptions) (platform.AddressSpace, error) {
	return idleAddressSpace{}, nil
}

type idleContext struct{ platform.Context }

func (idleContext) PrepareUninterruptibleSleep() {}

type idleAddressSpace struct{ platform.AddressSpace }

func (idleAddressSpace) Unmap(hostarch.Addr, uint64) {}

func (idleAddressSpace) MapFile(hostarch.Addr, memmap.File, memmap.FileRange, hostarch.AccessType, bool) error {
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newMemfd(size int64) int {
	fd := must(unix.MemfdCreate("test", unix.MFD_CLOEXEC))
	return must(fd, unix.Ftruncate(fd, size))
}

var testKernel = sync.OnceValue(func() *kernel.Kernel {
	cpuid.Initialize()
	k := must(&kernel.Kernel{Platform: idlePlatform{}}, usage.Init())
	k.SetMemoryFile(must(pgalloc.NewMemoryFile(os.NewFile(uintptr(newMemfd(0)), "memory"), pgalloc.MemoryFileOpts{})))
	vdso, clock, users := must(loader.PrepareVDSO(k.MemoryFile())), kernel.NewTimekeeper(), auth.NewRootUserNamespace()
	params := kernel.NewVDSOParamPage(k.MemoryFile(), vdso.ParamsFileRange())
	clock.SetClocks(time.NewCalibratedClocks(false), params)
	return must(k, k.Init(kernel.InitKernelArgs{
		FeatureSet: cpuid.HostFeatureSet(), Timekeeper: clock, Vdso: vdso, VdsoParams: params, ApplicationCores: 1,
		RootUserNamespace: users, RootUTSNamespace: kernel.NewUTSNamespace("", "", users), RootIPCNamespace: kernel.NewIPCNamespace(users),
		RootPIDNamespace: kernel.NewRootPIDNamespace(users), Cgroup2FSInit: cgroup2fs.NewFilesystem,
	}))
})

// newTask returns a task of a real kernel. It is never started: the test acts for it.
func newTask(t *testing.T, containerID string) *kernel.Task {
	k := testKernel()
	rlimits, cpu := must(limits.NewLinuxLimitSet()), arch.New(arch.Host)
	memory := must(mm.NewMemoryManager(k.Platform, k.MemoryFile()))
	must(memory.SetMmapLayout(cpu, rlimits))
	task, err := k.TaskSet().NewTask(k.SupervisorContext(), &kernel.TaskConfig{
		Kernel: k, ContainerID: containerID, Credentials: auth.NewRootCredentials(k.RootUserNamespace()),
		ThreadGroup: k.NewThreadGroup(k.RootPIDNamespace(), kernel.NewSignalHandlers(), linux.SIGCHLD, rlimits),
		TaskImage:   &kernel.TaskImage{Name: "cuda", Arch: cpu, MemoryManager: memory}, FDTable: k.NewFDTable(),
		AllowedCPUMask: sched.NewFullCPUSet(1), UserCounters: k.GetUserCounters(0),
		NetworkNamespace: k.RootNetworkNamespace(), UTSNamespace: k.RootUTSNamespace(), IPCNamespace: k.RootIPCNamespace(),
	})
	require.NoError(t, err)
	become(task)
	return task
}
