package gpu

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/abi/nvgpu"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

var update = flag.Bool("update", false, "rewrite testdata/reviewed.txt")

const (
	mib            = 1 << 20
	budget         = 8 * mib
	controlFD, uvm = 3, 4
)

var root = nvgpu.Handle{Val: 1}

// session is a program whose driver agrees to everything.
type session struct {
	*Tracker
	payer *account.Container
}

func newSession() session {
	sandbox := account.NewSandbox(account.Config{Pin: pin.Config{Limit: pin.Limit{Bytes: budget}, HostMemory: 1 << 40}})
	s := session{NewTracker(sandbox), sandbox.NewContainer(account.ContainerConfig{})}
	s.ioctl(controlFD, &nvgpu.NVOS64_PARAMETERS{HObjectNew: root, HClass: nvgpu.NV01_ROOT_CLIENT})
	s.ioctl(uvm, &nvgpu.UVM_INITIALIZE_PARAMS{})
	return s
}

func (s session) ioctl(fd int32, params any) (reachedHost bool) {
	call := s.Begin(s.payer)
	defer call.End()
	_ = call.Ioctl(Request{HostFD: fd, Params: params}, func() error { reachedHost = true; return nil })
	return reachedHost
}

func allocation(handle uint32) *nvgpu.IoctlNVOS02ParametersWithFD {
	return &nvgpu.IoctlNVOS02ParametersWithFD{Params: nvgpu.NVOS02_PARAMETERS{
		HRoot: root, HObjectParent: root, HObjectNew: nvgpu.Handle{Val: handle}, HClass: nvgpu.NV01_MEMORY_SYSTEM, Limit: mib - 1,
		Flags: nvgpu.NVOS02_FLAGS_MAPPING_NO_MAP << nvgpu.NVOS02_FLAGS_MAPPING_SHIFT,
	}}
}

func (s session) charged() uint64 { return s.payer.Totals().Pinned }

func TestTheChargeFollowsEveryReference(t *testing.T) {
	s, random := newSession(), rand.New(rand.NewPCG(1, 2))
	// Each of these maps a handle, or a page of the GPU's address space, to the step that allocated its memory.
	handles, pages := make(map[uint32]int), make(map[uint64]int)
	const pageSize, pageCount = 1 << 12, 16
	s.ioctl(uvm, &nvgpu.UVM_CREATE_EXTERNAL_RANGE_PARAMS{Length: pageCount * pageSize})
	for step := range 5000 {
		handle, other := 2+random.Uint32N(12), 2+random.Uint32N(12)
		memory, exists := handles[handle]
		_, otherExists := handles[other]
		first := random.Uint64N(pageCount)
		count := 1 + random.Uint64N(pageCount-first)
		switch choice := random.IntN(8); {
		case !exists:
			fits, request := s.charged() < budget, allocation(handle)
			require.Equal(t, fits, s.ioctl(controlFD, request))
			if fits {
				handles[handle] = step
			} else {
				require.EqualValues(t, NoMemory, request.Params.Status)
			}
		case choice < 2 && !otherExists:
			s.ioctl(controlFD, &nvgpu.NVOS55_PARAMETERS{
				HClient: root, HParent: root, HObject: nvgpu.Handle{Val: other}, HClientSrc: root, HObjectSrc: nvgpu.Handle{Val: handle},
			})
			handles[other] = memory
		case choice < 3:
			s.ioctl(uvm, &nvgpu.UVM_MAP_EXTERNAL_ALLOCATION_PARAMS_V550{
				Base: first * pageSize, Length: count * pageSize, GPUAttributesCount: 1, HClient: root.Val, HMemory: handle,
			})
			for page := range count {
				pages[first+page] = memory
			}
		case choice < 4:
			s.ioctl(uvm, &nvgpu.UVM_UNMAP_EXTERNAL_PARAMS{Base: first * pageSize, Length: count * pageSize})
			maps.DeleteFunc(pages, func(page uint64, _ int) bool { return page >= first && page < first+count })
		default:
			s.ioctl(controlFD, &nvgpu.NVOS00_PARAMETERS{HRoot: root, HObjectOld: nvgpu.Handle{Val: handle}})
			delete(handles, handle)
		}
		held := slices.AppendSeq(slices.Collect(maps.Values(handles)), maps.Values(pages))
		slices.Sort(held)
		require.EqualValues(t, len(slices.Compact(held))*mib, s.charged(), "step %d", step)
	}
	s.Closing(controlFD)()
	s.Closing(uvm)()
	assert.Zero(t, s.charged())
	assert.Zero(t, s.records)
}

func TestManagedMemoryCountsOnceUntilItsLastMappingGoes(t *testing.T) {
	s := newSession()
	require.NoError(t, s.MapManaged(uvm, Range{0, 6 * mib}))
	require.NoError(t, s.MapManaged(uvm, Range{0, 6 * mib}))
	require.Error(t, s.MapManaged(uvm, Range{4 * mib, 10 * mib}))
	s.UnmapManaged(uvm, Range{0, 6 * mib})
	assert.EqualValues(t, 6*mib, s.charged())
	s.UnmapManaged(uvm, Range{0, 6 * mib})
	assert.Zero(t, s.charged())
}

func TestAnotherSandboxsClientIsNotPassedOn(t *testing.T) {
	request := allocation(2)
	request.Params.HRoot.Val++
	assert.False(t, newSession().ioctl(controlFD, request))
	assert.EqualValues(t, nvgpu.NV_ERR_INVALID_CLIENT, request.Params.Status)
}

// A newer nvproxy may allow a call that takes or keeps host memory, or give a known one another
// struct. Read each new one in the driver's source, teach it to effectOf, and then pass -update.
func TestEachCallThatNvproxyAllowsWasReviewed(t *testing.T) {
	nvproxy.Init()
	known := make(map[string]bool)
	for _, version := range nvproxy.SupportedDrivers() {
		abi, _ := nvproxy.SupportedIoctls(version)
		for _, info := range slices.Concat(slices.Collect(maps.Values(abi.FrontendInfos)), slices.Collect(maps.Values(abi.UvmInfos)),
			slices.Collect(maps.Values(abi.AllocationInfos))) {
			line := info.Name
			for _, s := range info.Structs {
				if s.Type != nil {
					line += " " + s.Type.Name()
				}
			}
			known[fmt.Sprintln(line)] = true
		}
	}
	const path = "testdata/reviewed.txt"
	text := strings.Join(slices.Sorted(maps.Keys(known)), "")
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	reviewed, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(reviewed), text)
}
