//go:build image

package drivers

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

var (
	mlx5Driver   = kernelDriver{"mlx5", 1, 1, 0x15b3, 0x1021}
	bnxtREDriver = kernelDriver{"bnxt_re", 6, 1, 0x14e4, 0x1750}
	irdmaDriver  = kernelDriver{"irdma", 9, 5, 0x8086, 0x1592}
	efaDriver    = kernelDriver{"efa", 17, 1, 0x1d0f, 0xefa1}
)

// card is one simulated device, with the client's cases that it can run.
type card struct {
	name      string
	driver    kernelDriver
	newDevice func() device
	cases     string
	// mappings lists the kinds of memory that those cases map.
	mappings []string
}

const (
	mlx5Cases   = "regions dmabuf cq resize rc uc ud srq xrc dc raw underlay rss flow doorbells device_memory"
	bnxtRECases = "regions dmabuf cq resize rc ud srq"
)

var (
	everyKind = []string{cached, combining, uncached}
	connectX  = card{"mlx5", mlx5Driver, func() device { return &mlx5{} }, mlx5Cases + " pages reregister", everyKind}

	cards = []card{
		connectX,
		{"mlx5 with static UARs", mlx5Driver, func() device { return &mlx5{staticUARs: true} }, mlx5Cases + " legacy_uar", everyKind},
		{"efa", efaDriver, func() device { return efa{} }, "regions dmabuf cq ud srd efa_queries", everyKind},
		{"irdma X722", irdmaDriver, func() device { return &irdma{generation: 1} }, "regions dmabuf cq rc", []string{uncached}},
		{
			"irdma E810", irdmaDriver, func() device { return &irdma{generation: 2} },
			"regions dmabuf cq resize rc ud reregister", []string{combining, uncached},
		},
		{"bnxt_re 57414", bnxtREDriver, func() device { return &bnxtRE{chip: chip57414} }, bnxtRECases, []string{cached, uncached}},
		{"bnxt_re 57508", bnxtREDriver, func() device { return &bnxtRE{chip: chip57508} }, bnxtRECases, everyKind},
		{
			"bnxt_re 57508 with rounded depths", bnxtREDriver,
			func() device { return &bnxtRE{chip: chip57508, alwaysPow2: true} }, bnxtRECases, everyKind,
		},
		{"bnxt_re 57608 on 6.12", bnxtREDriver, func() device { return &bnxtRE{chip: chip57608} }, bnxtRECases, everyKind},
		{"bnxt_re 57608 on 7.3", bnxtREDriver, func() device { return &bnxtRE{chip: chip57608, shortMSNRows: true} }, bnxtRECases, everyKind},
	}
)

func forEachCard(t *testing.T, test func(t *testing.T, c card, cases []string)) {
	for _, c := range cards {
		t.Run(c.name, func(t *testing.T) { test(t, c, strings.Fields(c.cases)) })
	}
}

func TestProviderCreatesAndDestroysEachQueue(t *testing.T) {
	forEachCard(t, func(t *testing.T, c card, cases []string) {
		mappings, passed := make(map[string]bool), 0
		for _, name := range cases {
			t.Run(name, func(t *testing.T) {
				o := setup{card: c, options: driver.Options{DEVX: driver.DEVXFull}}.succeed(t, name)
				assert.Empty(t, o.log)
				maps.Copy(mappings, o.mappings)
				passed++
			})
		}
		if passed == len(cases) {
			assert.ElementsMatch(t, c.mappings, slices.Collect(maps.Keys(mappings)))
		}
	})
}

// A kernel that pins a page more than the proxy expects stands for a wrong formula.
func TestWrongLengthEndsInEFAULT(t *testing.T) {
	tried := 0
	forEachCard(t, func(t *testing.T, c card, cases []string) {
		for _, name := range cases {
			// The first pins of a case are of each kind that it makes.
			for n := range min(setup{card: c}.succeed(t, "-once", name).queuePins, 8) {
				o := setup{card: c, overreach: n + 1}.run(t, "-once", name)
				require.Error(t, o.err, "%s, pin %d", name, n)
				require.Contains(t, o.errnos, unix.EFAULT, "%s, pin %d", name, n)
				tried++
			}
		}
	})
	t.Logf("%d pins ended in EFAULT", tried)
	assert.NotZero(t, tried)
}

func TestKilledProviderLeavesNothing(t *testing.T) {
	forEachCard(t, func(t *testing.T, c card, cases []string) {
		cases = append([]string{"-once"}, cases...)
		su := setup{card: c, options: driver.Options{DEVX: driver.DEVXFull}}
		for requests := su.succeed(t, cases...).requests; su.killAfter < requests; {
			su.killAfter += 1 + requests/32
			su.run(t, cases...)
		}
	})
}

func TestQueuesTakeFromThePinBudget(t *testing.T) {
	forEachCard(t, func(t *testing.T, c card, _ []string) {
		if c.driver == efaDriver {
			// Its rings are the kernel's, and have a cap of their own.
			return
		}
		o := setup{card: c, budget: 256 << 10}.run(t, "cq")
		require.Error(t, o.err)
		assert.Contains(t, o.errnos, unix.ENOMEM)
		assert.Contains(t, strings.Join(o.log, "\n"), "pin budget")
	})
}

func TestRawQueuesNeedTheTasksCapability(t *testing.T) {
	for _, name := range []string{"raw", "underlay", "rss"} {
		o := setup{card: connectX, dropped: []int{unix.CAP_NET_RAW}}.run(t, name)
		require.Error(t, o.err, name)
		assert.Contains(t, o.errnos, unix.EPERM, name)
	}
}

func TestGPUAddressIsEFAULTWithAHint(t *testing.T) {
	forEachCard(t, func(t *testing.T, c card, _ []string) {
		log := setup{card: c, options: driver.Options{DEVX: driver.DEVXFull}}.succeed(t, "gpu_address").log
		require.Len(t, log, 1)
		assert.Contains(t, log[0], "ibv_reg_dmabuf_mr")
	})
}
