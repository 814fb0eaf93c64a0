package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card"
)

// testSet names tests by the last part of their package's path, under which
// everyTest stands for all. The key everyTest stands for the other packages, and
// the nil set for everything.
type testSet map[string]string

const everyTest = "*"

// narrow returns the pattern for those of a package's tests that are in the set
// and match run. It reports whether there are any.
func (s testSet) narrow(pkg, run string) (string, bool) {
	listed, ok := s[pkg]
	if !ok {
		listed = s[everyTest]
	}
	if s == nil || listed == everyTest {
		return run, true
	}
	top, subtests, _ := strings.Cut(run, "/")
	names := slices.DeleteFunc(strings.Fields(listed), func(name string) bool {
		matched, _ := regexp.MatchString(top, name)
		return !matched
	})
	return "^(" + strings.Join(names, "|") + ")$/" + subtests, len(names) > 0
}

// boot is a machine, and the tests that run on it.
type boot struct {
	kernel, kernelOptions string
	cards                 []card.Kind
	iommu, gpu, numa      bool
	tests                 testSet
}

// plan returns the boots that together run every test.
func plan(thorough bool) []boot {
	everyCard := []card.Kind{card.ConnectXRoCE, card.ConnectXRoCE, card.ConnectXInfiniBand, card.EFA, card.EFA, card.ConnectXEverything}
	withoutCards := testSet{everyTest: everyTest, "cards": "", "gpu": "", "moving": ""}
	onCards := testSet{
		"cards": everyTest, "gpu": everyTest, "moving": everyTest, "memory": "TestModel TestACpusetBoundsRoom",
		"paging": "TestRegionsFollowTheMappings", "rdma": "TestVerbs TestTransfers",
		"runtime": "TestRevokeAtAnyMoment TestRevokeWaitsForNoStalledVerb TestACardComesBackAfterAReload",
	}
	behindIOMMU := boot{
		kernel: "7.3", cards: everyCard[:1], iommu: true,
		tests: testSet{"paging": "TestRegionsFollowTheMappings TestPastTheBudgetTheSandboxLives TestTheHostsTablesAreBounded TestAStoppedSandboxFreesTheCardsWorker"},
	}
	onOldKernel := testSet{"rdma": "TestTransfers", "memory": "TestEachKindCarriesBytes"}
	if thorough {
		onCards["rdma"], onCards["cm"], onCards["paging"] = everyTest, everyTest, everyTest
		onCards["runtime"] += " TestCheckpointRevokes TestRevokeLooksLikeRemoval TestRulesConfineTenants TestPerftestUnderRules TestBadRulesStopCreate"
		onOldKernel["rdma"] += " TestVerbs"
		// With five levels of page tables, mlx5 takes a second for each fault of rdma-core's implicit tests, also under runc.
		behindIOMMU.cards, behindIOMMU.gpu, behindIOMMU.kernelOptions = everyCard, true, "no5lvl"
		behindIOMMU.tests = testSet{"cards": everyTest, "paging": everyTest, "gpu": "TestTrialsEndAsUnderRunc", "memory": "TestModel", "rdma": "TestRDMACoreSuiteOfPaging"}
	}
	return []boot{
		{kernel: "6.12", tests: withoutCards},
		{kernel: "7.3", tests: withoutCards},
		{kernel: "6.12", cards: everyCard, gpu: true, numa: true, tests: onCards},
		behindIOMMU,
		{kernel: lab.OldKernel, cards: everyCard[:1], tests: onOldKernel},
	}
}

// boots returns the machine that the flags describe, or else the plan.
func (c *testCmd) boots() (boots []boot) {
	if m := c.machine; len(m.cards) > 0 || m.gpu || m.numa {
		for kernel := range strings.SplitSeq(cmp.Or(m.kernel, lab.Kernels[0]), ",") {
			boots = append(boots, boot{kernel: kernel, cards: m.cards, iommu: m.iommu, gpu: m.gpu, numa: m.numa})
		}
		return boots
	}
	return slices.DeleteFunc(plan(c.thorough), func(b boot) bool {
		return c.machine.kernel != "" && !slices.Contains(strings.Split(c.machine.kernel, ","), b.kernel)
	})
}
