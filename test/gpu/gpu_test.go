//go:build lab

// Package gpu runs nvproxy beside the proxy, on the stand-in for NVIDIA's driver.
package gpu

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	mib = 1 << 20
	// slack allows for the huge pages around a queue, a small region or the ends of a pin.
	slack = 10 * mib
)

func withGPU(config rig.Config) rig.Config {
	config.GPU = true
	config.MemoryLimit, config.Flags = 320*mib, append(config.Flags, "--nvproxy", "--rdmaproxy-pin-limit=64MiB")
	return config
}

// subject is a container that runs the trials.
type subject struct {
	*rig.Container
	client rig.Talker
	// ledger is nil under runc.
	ledger *rig.Talker
}

func start(t *testing.T, config rig.Config) subject {
	c := rig.Start(t, config, "trials")
	c.Init.Expect(t, "^ready$")
	c.PID(t)
	s := subject{Container: c, client: rig.Talker{Process: c.Init}}
	if config.Runtime == rig.Runsc {
		s.watchLedger(t)
	}
	return s
}

func (s *subject) watchLedger(t *testing.T) {
	s.ledger = &rig.Talker{Process: s.Exec(t, "sh", "-c", `while read _; do
		while read key value; do [ $key != pinned_bytes: ] || echo "= $value"; done </proc/driver/rdmaproxy; done`)}
}

// note adds what the driver holds to a step's result, and holds the ledger against it.
func (s subject) note(t *testing.T, result string) string {
	t.Helper()
	held := rig.GPUHeld(t, "host_bytes")
	if s.ledger != nil {
		var charged int
		_, err := fmt.Sscan(s.ledger.Ask(t), &charged)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, charged, held, "after %q the driver holds more than is charged", result)
		assert.LessOrEqual(t, charged, held+slack, "after %q", result)
	}
	return fmt.Sprintf("%s: %d MiB", result, held/mib)
}

// run returns the results of a trial's steps. between is called after each.
func (s subject) run(t *testing.T, trial string, between ...func(result string)) (results []string) {
	t.Helper()
	for result := s.client.Ask(t, trial); ; result = s.client.Ask(t) {
		require.NotEqual(t, "failed", result, s.client.Output())
		if results = append(results, s.note(t, result)); result == "end" {
			return results
		}
		for _, do := range between {
			do(result)
		}
	}
}

func TestTrialsEndAsUnderRunc(t *testing.T) {
	hugetlbfs := rig.Hugetlbfs(t, 8*mib)
	ways := []string{"pin", "system", "deviceless", "memory", "heap", "pool", "managed"}
	trials := []string{"dmabuf", "dmabuf_mapping", "share_with_card", "bad_address", "keep_mapping system", "managed", "doorbell", "file " + hugetlbfs + "/f"}
	for _, way := range ways {
		trials = append(trials, "take_little "+way)
	}
	for _, keeper := range []string{"keep_duplicate", "keep_in_uvm", "keep_export", "keep_in_object", "keep_control_file"} {
		trials = append(trials, keeper+" pin", keeper+" system")
	}
	rig.Set(t, "/sys/module/standin/parameters/mappable_dmabufs", "Y")
	config := withGPU(rig.Config{Runtime: rig.Runc, Binds: []string{hugetlbfs}})
	// The object that keeps memory is a semaphore surface.
	config.Flags = append(config.Flags, "--nvproxy-allowed-driver-capabilities=compute,utility,graphics")
	runc, want := start(t, config), make(map[string][]string)
	for _, trial := range trials {
		want[trial] = runc.run(t, trial)
	}
	require.Equal(t, []string{"kept: 16 MiB", "freed: 0 MiB", "end: 0 MiB"}, want["keep_duplicate pin"])
	require.Contains(t, want["keep_mapping system"], "ibv_reg_mr ok: 16 MiB")
	require.Contains(t, want["dmabuf_mapping"], "mapped: 0 MiB")

	for _, platform := range rig.FewPlatforms() {
		config.Runtime, config.Platform = rig.Runsc, platform
		s := start(t, config)
		for _, trial := range trials {
			// gVisor maps managed memory at the same address in the Sentry, where KVM may have something else.
			if platform == "kvm" && strings.HasSuffix(trial, "managed") {
				continue
			}
			t.Run(platform+"/"+strings.ReplaceAll(trial, hugetlbfs+"/f", "hugetlbfs"), func(t *testing.T) { assert.Equal(t, want[trial], s.run(t, trial)) })
		}
		for _, way := range ways {
			t.Run(platform+"/take_much "+way, func(t *testing.T) {
				assert.Equal(t, []string{"0x51: 0 MiB", "end: 0 MiB"}, s.run(t, "take_much "+way))
			})
		}
		t.Run(platform+"/unmappable dma-buf", func(t *testing.T) {
			rig.Set(t, "/sys/module/standin/parameters/mappable_dmabufs", "N")
			assert.Equal(t, runc.run(t, "dmabuf_mapping"), s.run(t, "dmabuf_mapping"))
		})
		s.Delete(t)
	}
}

func TestSandboxWithoutACardHasALedger(t *testing.T) {
	config := withGPU(rig.Config{})
	config.Devices = []string{}
	assert.Equal(t, []string{"0x51: 0 MiB", "end: 0 MiB"}, start(t, config).run(t, "take_much pin"))
}

func TestScatteredPinsLeaveTheSentryItsMappings(t *testing.T) {
	rig.Set(t, "/proc/sys/vm/max_map_count", 8192)
	assert.Equal(t, []string{"0: 1 MiB", "ibv_reg_mr ok: 1 MiB", "end: 0 MiB"}, start(t, withGPU(rig.Config{})).run(t, "scatter"))
}

func TestRevoke(t *testing.T) {
	s, idle := start(t, withGPU(rig.Config{})), rig.Resources(t)
	s.run(t, "dmabuf", func(result string) {
		if strings.HasPrefix(result, "ibv_reg_mr") {
			assert.Contains(t, s.Control(t, "rdma", "stats", "--json", s.ID), `"device_memory_bytes": 1048576`)
			assert.Equal(t, 1, rig.GPUHeld(t, "attachments"))
			s.Control(t, "rdma", "revoke", s.ID)
			assert.Zero(t, rig.GPUHeld(t, "attachments"))
		}
	})
	// The host must not give another tenant the doorbell that the GPU can still ring.
	s.run(t, "doorbell", func(result string) {
		if result == "freed" {
			rig.WaitResources(t, idle)
			return
		}
		s.Control(t, "rdma", "revoke", s.ID)
		assert.Equal(t, os.Getpagesize(), rig.GPUHeld(t, "io_bytes"))
		assert.Equal(t, idle["ctx"]+1, rig.Resources(t)["ctx"])
		assert.Equal(t, idle["qp"], rig.Resources(t)["qp"])
	})
}

func TestRestore(t *testing.T) {
	s, image := start(t, withGPU(rig.Config{})), "--image-path="+rig.TempDir(t)
	require.Equal(t, "exported", s.client.Ask(t, "save"))
	s.ledger.Exit(t)
	s.Control(t, "checkpoint", image, s.ID)
	s.Init.Wait(t)
	s.Delete(t)
	require.Zero(t, rig.GPUHeld(t, "host_bytes"))

	s.client.Process = rig.Spawn(t, s.Command("restore", image, "--bundle", s.Bundle, s.ID))
	require.Equal(t, "EBADF", s.client.Ask(t))
	s.watchLedger(t)
	assert.Equal(t, []string{"ibv_reg_mr ok: 16 MiB", "end: 0 MiB"}, s.run(t, ""))
}

func TestDoHasTheGPUBesideItsCard(t *testing.T) {
	const script = `gpu_write; for gpu in /sys/bus/pci/devices/*; do [ $(cat $gpu/class) != 0x030200 ] || realpath $gpu; done
		realpath /sys/class/infiniband/$RDMA_TEST_DEVICE/device`
	lines := strings.Split(rig.Host(t, "env", "RDMA_TEST_GID="+rig.GID(), "PATH="+rig.Client("")+":"+os.Getenv("PATH"),
		"runsc", "--nvproxy", "--rdmaproxy", "do", "sh", "-ec", script), "\n")
	require.Len(t, lines, 4, lines)
	assert.Contains(t, lines[0], "and checked")
	// Both are two bridges below one switch.
	gpu, card := strings.Split(lines[1], "/"), strings.Split(lines[2], "/")
	assert.True(t, len(gpu) == len(card) && len(gpu) > 6 && slices.Equal(gpu[:len(gpu)-2], card[:len(card)-2]), lines)
}

func TestDoctor(t *testing.T) {
	const version = "/sys/module/standin/parameters/version"
	for _, device := range []string{rig.Device(), "efa_0"} {
		out := rig.Host(t, "runsc", "--nvproxy", "rdma", "doctor", "--device="+device)
		assert.Regexp(t, `(?s)OK +nvproxy.*OK +dma-buf.*OK +ibgda.*OK +transfer +`+device, out)
	}
	rig.Set(t, version, "580.1.02")
	assert.Regexp(t, `FAIL +nvproxy .*580.1.02`, rig.Host(t, "sh", "-c", "! runsc --nvproxy rdma doctor"))
}
