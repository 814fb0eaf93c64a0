//go:build lab

package runtime

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

var (
	steps = flag.Int("steps", 10, "length of the model test")
	seed  = flag.Uint64("seed", 1, "seed of the model test")
)

// tenant is a container that comes and goes under one name, and what the model knows of it.
type tenant struct {
	// name is its pod's, or else its ID.
	name  string
	isPod bool
	pod   *pod
	// running is nil while it is down.
	running *rig.Container
	// holds and keptOut are indexed by the card.
	holds, keptOut [2]bool
}

type nodeModel struct {
	t        *testing.T
	random   *rand.Rand
	cards    [2]string
	drained  [2]bool
	absent   [2]bool
	tenants  []*tenant
	outcomes map[string]int
	history  []string
}

func TestOrdersHoldThroughEverything(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	m := &nodeModel{
		t: t, random: rand.New(rand.NewPCG(*seed, 0)), cards: [2]string{rig.Device(), addSoftRoCE(t)}, outcomes: make(map[string]int),
		tenants: []*tenant{{name: "research/a", isPod: true}, {name: "research/b", isPod: true}, {name: "job"}},
	}
	liftOrdersLater(t)
	defer func() {
		if t.Logf("seed %d, %d steps: %v", *seed, len(m.history), m.outcomes); t.Failed() {
			t.Logf("last steps: %q", m.history[max(0, len(m.history)-20):])
		}
	}()
	for _, who := range m.tenants {
		m.start(who)
	}
	m.check()
	// Each kind of step comes once before any comes again.
	kinds := []func(*tenant, []int){m.drain, m.resume, m.keepOut, m.letIn, m.revoke, m.stopOrStart, m.reload, m.restore, m.replacePod}
	for step := 0; len(m.history) < *steps; step++ {
		kind := step
		if step >= len(kinds) {
			kind = slices.IndexFunc([]int{14, 40, 54, 78, 88, 94, 98, 99, 100}, func(below int) bool { return m.roll(step) < below })
		}
		kinds[kind](m.tenants[m.random.IntN(len(m.tenants))], [][]int{{0}, {1}, {0, 1}}[m.random.IntN(3)])
		m.check()
	}
}

// roll gives each step one number below 100.
func (*nodeModel) roll(step int) int { return rand.New(rand.NewPCG(*seed, uint64(step))).IntN(100) }

func (m *nodeModel) note(kind string, details ...any) {
	m.outcomes[kind]++
	if m.history = append(m.history, fmt.Sprint(kind, details)); len(m.history)%200 == 0 {
		m.t.Logf("%d steps", len(m.history))
	}
}

// command runs one for some cards, and reports whether it has succeeded.
func (m *nodeModel) command(cards []int, words ...string) (output string, ok bool) {
	if len(cards) == 1 {
		words = append(words, "--device="+m.cards[cards[0]])
	}
	m.note(words[0], words[1:])
	p := rig.Spawn(m.t, exec.Command(rig.RunscPath(), append([]string{"rdma"}, words...)...))
	ok = p.Wait(m.t) == 0
	return p.Output(), ok
}

func (m *nodeModel) must(cards []int, words ...string) {
	output, ok := m.command(cards, words...)
	require.True(m.t, ok, output)
}

func (m *nodeModel) drain(_ *tenant, cards []int) {
	m.must(cards, "drain", "--all", "--timeout=0s")
	for _, card := range cards {
		m.drained[card] = true
		m.takeFromAll(card)
	}
}

func (m *nodeModel) takeFromAll(card int) {
	for _, who := range m.tenants {
		who.holds[card] = false
	}
}

func (m *nodeModel) resume(_ *tenant, cards []int) {
	m.must(cards, "resume", "--all")
	for _, card := range cards {
		m.drained[card] = false
	}
}

// about runs a command about a tenant. While that is down, it may fail and change nothing.
func (m *nodeModel) about(who *tenant, cards []int, words ...string) (changed []int) {
	output, ok := m.command(cards, append(words, who.name)...)
	if !ok {
		require.Nil(m.t, who.running, output)
		return nil
	}
	return cards
}

func (m *nodeModel) keepOut(who *tenant, cards []int) {
	words := [][]string{{"revoke", "--keep-out"}, {"drain", "--timeout=0s"}}[m.random.IntN(2)]
	for _, card := range m.about(who, cards, words...) {
		who.keptOut[card], who.holds[card] = true, false
	}
}

func (m *nodeModel) letIn(who *tenant, cards []int) {
	for _, card := range m.about(who, cards, "resume") {
		who.keptOut[card] = false
	}
	if len(cards) == 2 {
		require.Zero(m.t, who.keptOut, "a tenant that is down can be let in")
	}
}

func (m *nodeModel) revoke(who *tenant, cards []int) {
	for _, card := range m.about(who, cards, "revoke") {
		who.holds[card] = false
	}
}

func (m *nodeModel) config() rig.Config {
	return rig.Config{Devices: rig.Nodes(m.t, m.cards[:]...), Flags: []string{"--rdmaproxy-checkpoint=revoke", "--restore-spec-validation=ignore"}}
}

func (m *nodeModel) start(who *tenant) {
	argv := append([]string{"tenant"}, m.cards[:]...)
	if !who.isPod {
		who.running = rig.New(m.t, m.config(), argv...)
		who.running.ID = who.name
		who.running.Init = rig.Spawn(m.t, who.running.Command("run", "--bundle", who.running.Bundle, who.name))
		return
	}
	if who.pod == nil {
		who.pod = startPod(m.t, 1024*mib, rig.Config{Flags: m.config().Flags, Edit: func(spec *specs.Spec) {
			spec.Annotations["io.kubernetes.cri.sandbox-name"] = strings.TrimPrefix(who.name, "research/")
		}})
	}
	who.running = who.pod.launch(m.t, "worker", m.config(), argv...)
}

func (m *nodeModel) stop(who *tenant) {
	if who.running != nil {
		rig.Talker{Process: who.running.Init}.Exit(m.t)
	}
	who.running, who.holds = nil, [2]bool{}
}

func (m *nodeModel) stopOrStart(who *tenant, cards []int) {
	if who.running != nil && len(cards) == 2 {
		m.note("stop", who.name)
		m.stop(who)
		return
	}
	m.note("restart", who.name)
	m.stop(who)
	m.start(who)
}

func (m *nodeModel) replacePod(*tenant, []int) {
	who := m.tenants[m.random.IntN(2)]
	m.note("new pod", who.name)
	m.stop(who)
	who.pod.Delete(m.t)
	who.pod = nil
	m.start(who)
}

func (m *nodeModel) restore(*tenant, []int) {
	who, image := m.tenants[2], "--image-path="+rig.TempDir(m.t)
	if who.running == nil {
		return
	}
	m.note("restore")
	c := who.running
	c.Control(m.t, "checkpoint", image, c.ID)
	c.Init.Wait(m.t)
	c.Delete(m.t)
	c.Init, who.holds = rig.Spawn(m.t, c.Command("restore", image, "--bundle", c.Bundle, c.ID)), [2]bool{}
}

func (m *nodeModel) reload(*tenant, []int) {
	m.note("reload")
	rig.Host(m.t, "rdma", "link", "delete", m.cards[1])
	m.takeFromAll(1)
	// Linux ties a node to the old device until the last file of that is closed.
	m.absent[1] = true
	m.check()
	m.absent[1] = false
	rig.Host(m.t, "rdma", "link", "add", m.cards[1], "type", "rxe", "netdev", "spare")
}

// check has each tenant use each card.
func (m *nodeModel) check() {
	running := slices.DeleteFunc(slices.Clone(m.tenants), func(who *tenant) bool { return who.running == nil })
	for _, who := range running {
		who.running.Init.Send(m.t, "")
	}
	for _, who := range running {
		var want []string
		for card := range m.cards {
			switch {
			case m.absent[card] || m.drained[card] || who.keptOut[card]:
				want = append(want, "out")
			case who.holds[card]:
				want = append(want, "kept")
			default:
				want, who.holds[card] = append(want, "new"), true
			}
		}
		require.Equal(m.t, strings.Join(want, " "), rig.Talker{Process: who.running.Init}.Answer(m.t), who.name)
	}
}
