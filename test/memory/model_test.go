//go:build lab

package memory

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

var (
	steps = flag.Int("steps", 100, "length of the model test, on each platform")
	seed  = flag.Uint64("seed", 1, "seed of the model test")
)

const (
	modelLimit = 112 * mib
	// shadowPaging is about what the lab's KVM takes for its tables, from the sandbox's cgroup.
	shadowPaging  = 96 * mib
	modelBuffers  = 10
	largestBuffer = 24 * mib
	// spare is what the program leaves free when it touches memory, which no limit
	// of the proxy's guards. A touch may commit a huge page at either end.
	spare = 16*mib + 2*hugePage
)

// holders are the commands that make the host hold memory. The first is drawn most often.
var holders = []string{"register", "gpu_pin", "gpu_system", "gpu_managed", "page"}

func (c command) isForGPU() bool { return strings.HasPrefix(c.name, "gpu_") }

func (c command) isPaged() bool { return c.name == "page" }

func (c command) undone() command {
	if c.isForGPU() {
		return c.as("gpu_release")
	}
	return c.as("deregister")
}

type modelBuffer struct {
	kind
	whole command
}

// model draws steps, and knows what the client holds.
type model struct {
	*job
	sandbox      sandbox
	platform     string
	random       *rand.Rand
	buffers      map[int]modelBuffer
	live         []command
	forked       bool
	usual, limit int
	liftSlowDisk func()

	// At the first step, the card had basePages and baseCharge was charged.
	basePages, baseCharge int
	lastCharge            int

	taken    int
	outcomes map[string]int
	recent   []string
	asked    []command
}

// The card and the GPU's driver are the witnesses of what the host holds.
func TestModel(t *testing.T) {
	rig.LabOnly(t)
	if rig.SoftRoCE() {
		t.Skip("the lab runs this on the emulated ConnectX")
	}
	cacheSentry(t)
	config := volumes(t, rig.Config{MemoryLimit: modelLimit}, modelBuffers*largestBuffer+modelLimit*2)
	config = withImage(t, config, largestBuffer)
	require.True(t, rig.HasGPU(), "the model needs the lab's -gpu")
	config.GPU, config.Flags = true, append(config.Flags, "--rdmaproxy-odp")
	for i, platform := range rig.FewPlatforms() {
		t.Run(platform, func(t *testing.T) {
			limit := modelLimit + map[string]int{"kvm": shadowPaging}[platform]
			config.Platform, config.MemoryLimit = platform, int64(limit)
			m := &model{
				sandbox: startSandbox(t, config), platform: platform, random: rand.New(rand.NewPCG(*seed, uint64(i))), usual: limit, limit: limit,
				buffers: make(map[int]modelBuffer), outcomes: make(map[string]int),
			}
			m.job = m.sandbox.startJob(t)
			m.run()
		})
	}
}

// cacheSentry charges the Sentry's code to the test's cgroup. In the sandbox's,
// each reclaim would evict it, and a step would take seconds.
func cacheSentry(t *testing.T) {
	runsc, err := exec.LookPath(rig.RunscPath())
	require.NoError(t, err)
	for _, path := range []string{runsc, filepath.Join(filepath.Dir(runsc), "gvisor-bin", "gvisor_sentry")} {
		_, err := os.ReadFile(path)
		require.NoError(t, err)
	}
}

func (m *model) run() {
	t := m.t
	// At the first registration of each kind, the driver gives the card a queue of its own.
	first := m.touched(page)
	for _, name := range []string{"register", "deregister", "page", "deregister", "unmap"} {
		m.do(first.as(name))
	}
	m.basePages, m.baseCharge = rig.CountHeldPages(t, rig.Device()), m.charged()
	m.lastCharge = m.baseCharge
	start := m.lastingUsage()
	defer func() {
		t.Logf("seed %d, %d steps: %v", *seed, m.taken, m.outcomes)
		if t.Failed() {
			t.Logf("last steps: %q\nlast asked: %v\n%s", m.recent, m.asked, m.sandbox.Cgroup(t, "memory.stat"))
		}
	}()
	for m.changeHost(); m.taken < *steps || m.outcomes["register ENOMEM"] == 0 && m.taken < 10**steps; {
		m.step()
	}
	m.liftSlowDisk()
	assert.NotZero(t, m.outcomes["register ok"])
	assert.NotZero(t, m.outcomes["register ENOMEM"])
	assert.NotZero(t, m.outcomes["gpu_pass ok"])
	assert.NotZero(t, m.outcomes["page ok"])

	m.do(command{name: "reap"})
	for _, b := range m.buffers {
		m.do(b.whole.as("unmap"))
	}
	for _, c := range m.live {
		m.do(c.undone())
	}
	assert.Equal(t, m.baseCharge, m.charged())
	rig.Eventually(t, func() error {
		// The Sentry keeps its grown heap for a while, and the client its threads' stacks.
		if end := m.lastingUsage(); end.shared > start.shared+2*hugePage || end.all > start.all+spare {
			return fmt.Errorf("the cgroup holds %+v, and began with %+v", end, start)
		}
		return nil
	})
}

type usage struct{ all, shared int }

func (m *model) usage() usage {
	return usage{m.sandbox.counter(m.t, "memory.current", ""), m.sandbox.counter(m.t, "memory.stat", "shmem")}
}

// settledUsage leaves out the page cache that nothing pins.
func (m *model) settledUsage() usage {
	fd, err := unix.Open(filepath.Join(m.sandbox.CgroupDir(m.t), "memory.reclaim"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	require.NoError(m.t, err)
	defer func() { _ = unix.Close(fd) }()
	// This ends in EAGAIN, on which package os would wait for ever.
	_, _ = unix.Write(fd, []byte("1G"))
	return m.usage()
}

// lastingUsage also leaves out the tables that the lab's KVM keeps for each slot of memory that it has ever had.
func (m *model) lastingUsage() usage {
	u := m.settledUsage()
	u.all -= m.sandbox.counter(m.t, "memory.stat", "vmalloc")
	return u
}

// affords reports whether the program itself may commit so much under a limit.
func (m *model) affords(bytes, limit int) bool {
	return m.usage().all+bytes+spare <= limit || m.settledUsage().all+bytes+spare <= limit
}

func (m *model) step() {
	slot := m.random.IntN(modelBuffers)
	b, mapped := m.buffers[slot]
	switch choice := m.random.IntN(100); {
	case !mapped:
		k := kinds[m.random.IntN(len(kinds))]
		whole := command{name: "map", kind: k.name, slot: slot, length: (1 + m.random.IntN(largestBuffer/hugePage)) * hugePage, readOnly: k.readOnly}
		m.buffers[slot] = modelBuffer{k, whole}
		m.take(whole)
	case choice < 16:
		m.take(m.registration(b))
	case choice < 22 && slices.ContainsFunc(m.live, command.isForGPU):
		c := m.live[slices.IndexFunc(m.live, command.isForGPU)].as("gpu_pass")
		c.slot = slot
		m.take(c)
	case choice < 26 && slices.ContainsFunc(m.live, command.isPaged):
		m.take(m.live[slices.IndexFunc(m.live, command.isPaged)].as("fault"))
	case choice < 32:
		m.take(m.concurrent(b)...)
	case choice < 56 && len(m.live) > 0:
		m.take(m.deregistration())
	case choice < 70:
		// A private mapping commits the file's page as well as the copy.
		if c := m.someRange(b); b.name != "erofs" && m.affords(2*c.length, m.limit) {
			m.take(c.as("touch"))
		}
	case choice < 80:
		delete(m.buffers, slot)
		m.take(b.whole.as("unmap"))
	case choice < 86 && b.file:
		m.take(b.whole.as("truncate"))
	case choice < 92:
		m.take(m.someRange(b).as("discard"))
	case choice < 96 && m.forked:
		m.take(command{name: "reap"})
	case choice < 96 && m.affords(0, m.limit):
		m.take(command{name: "fork"})
	case choice == 96:
		m.changeHost()
	case choice > 96:
		m.changeLimit()
	}
}

func (m *model) someRange(b modelBuffer) command {
	pages := b.whole.length / page
	length := []int{1, 1 + m.random.IntN(pages), pages}[m.random.IntN(3)]
	return b.whole.part(m.random.IntN(pages-length+1)*page, length*page)
}

func (m *model) registration(b modelBuffer) command {
	c := m.someRange(b).as(holders[max(0, m.random.IntN(2*len(holders))-len(holders))])
	if c.name == "gpu_managed" && m.platform == "kvm" {
		// There gVisor cannot always map it.
		c.name = "gpu_system"
	}
	m.regions++
	c.region, c.readOnly = m.regions%10000, c.readOnly || m.random.IntN(4) == 0
	return c
}

func (m *model) deregistration() command {
	i := m.random.IntN(len(m.live))
	c := m.live[i]
	m.live = slices.Delete(m.live, i, i+1)
	return c.undone()
}

// concurrent returns steps for several threads, some of them on one buffer.
func (m *model) concurrent(shared modelBuffer) (commands []command) {
	slots := slices.Sorted(maps.Keys(m.buffers))
	for range 2 + m.random.IntN(5) {
		other := m.buffers[slots[m.random.IntN(len(slots))]]
		switch choice := m.random.IntN(10); {
		case choice < 2:
			commands = append(commands, m.registration(shared))
		case choice < 5:
			commands = append(commands, m.registration(other))
		case choice < 6:
			commands = append(commands, m.someRange(other).as("discard"))
		case len(m.live) > 0:
			commands = append(commands, m.deregistration())
		}
	}
	return append(commands, m.registration(shared))
}

func (m *model) changeLimit() {
	limit := m.usual + (m.random.IntN(65)-32)*mib
	if !m.affords(0, limit) {
		return
	}
	file := []string{"memory.max", "memory.high"}[m.random.IntN(2)]
	m.sandbox.set(m.t, "memory.max", 2*m.usual)
	m.sandbox.set(m.t, "memory.high", "max")
	m.sandbox.set(m.t, file, limit)
	m.limit = limit
	m.note(fmt.Sprint(file, " ", limit), "limit")
}

// changeHost slows the disk down or lets it be, and moves the sandbox among the NUMA nodes.
func (m *model) changeHost() {
	speed := []string{"max", "8388608"}[m.random.IntN(2)]
	m.liftSlowDisk = rig.SlowDisk(m.t, m.sandbox.CgroupDir(m.t), "/var/tmp", "wbps="+speed)
	nodes, _ := filepath.Glob("/sys/devices/system/node/node*")
	first := m.random.IntN(len(nodes))
	mems := fmt.Sprintf("%d-%d", first, first+m.random.IntN(len(nodes)-first))
	m.sandbox.set(m.t, "cpuset.mems", mems)
	m.note("disk "+speed+", nodes "+mems, "host")
}

func (m *model) note(step, outcome string) {
	m.taken++
	m.outcomes[outcome]++
	if m.taken%1000 == 0 {
		m.t.Logf("%d steps", m.taken)
	}
	m.recent = append(m.recent[max(0, len(m.recent)-19):], step+": "+outcome)
}

// take runs steps at once, and checks the promises after them.
func (m *model) take(commands ...command) {
	t := m.t
	// khugepaged fills the holes in a huge page when it likes, which is no step's doing.
	collapses := func() int { return m.sandbox.counter(t, "memory.stat", "thp_collapse_alloc") }
	charged, collapsed, shared := m.lastCharge, collapses(), m.sandbox.counter(t, "memory.stat", "shmem")
	m.asked = commands
	answers := m.ask(commands...)
	for i, c := range commands {
		m.note(c.String(), c.name+" "+answers[i])
		if c.name == "discard" && c.kind == "hugetlbfs" && c.offset%hugePage != 0 {
			require.Equal(t, "EINVAL", answers[i])
		} else if c.name == "fault" {
			require.Contains(t, []string{"ok", "refused", "ENOMEM"}, answers[i])
		} else if answers[i] != "ok" {
			require.Equal(t, "ENOMEM", answers[i], c)
			require.Contains(t, append(holders, "fork"), c.name)
		} else if slices.Contains(holders, c.name) {
			m.live = append(m.live, c)
		} else if c.name == "fork" || c.name == "reap" {
			m.forked = c.name == "fork"
		}
	}
	m.sandbox.requireAlive(t)
	m.lastCharge = m.charged()
	// An on-demand region is pinned bit by bit, so its refusal may have committed some.
	if len(commands) == 1 && answers[0] == "ENOMEM" && !commands[0].isPaged() {
		require.Equal(t, charged, m.lastCharge, "a refusal was charged")
		rig.Eventually(t, func() error {
			if grown := m.usage().shared - shared - (collapses()-collapsed)*hugePage; grown > mib {
				return fmt.Errorf("a refusal committed %d bytes", grown)
			}
			return nil
		})
	}
	held := rig.CountHeldPages(t, rig.Device()) - m.basePages
	own := rig.GPUHeld(t, "system_bytes") + rig.GPUHeld(t, "managed_bytes")
	require.GreaterOrEqual(t, m.lastCharge-m.baseCharge, held*page+own, "the card holds more than is charged")
	require.GreaterOrEqual(t, m.lastCharge-m.baseCharge, rig.GPUHeld(t, "host_bytes"), "the GPU's driver holds more than is charged")
}
