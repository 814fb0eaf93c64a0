package config

import (
	"fmt"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

func TestBadFlagsSayWhatIsRight(t *testing.T) {
	_, err := Flags{PinLimit: "lots", Devices: "all"}.Parse()
	require.ErrorContains(t, err, `--rdmaproxy-pin-limit: "lots"`)
	require.ErrorContains(t, err, "8GiB")

	for _, devices := range []string{"", "mlx5_0,", "mlx5_[", "uverbs0", "/dev/infiniband/uverbs0"} {
		_, err := Flags{Devices: devices}.Parse()
		require.ErrorContains(t, err, "--rdmaproxy-devices", devices)
		require.ErrorContains(t, err, "such as mlx5_0", devices)
	}
}

func TestAllowlist(t *testing.T) {
	card := &topology.Device{Name: "mlx5_2", Parent: &topology.Parent{PCIAddress: "0000:0c:00.1"}}
	soft := &topology.Device{Name: "rxe0"}
	for flag, want := range map[string][2]bool{
		"all":             {true, true},
		"none":            {false, false},
		"mlx5_2":          {true, false},
		"mlx5":            {false, false},
		"mlx5_[0-1],rxe*": {false, true},
		"efa_0, 0000:0c*": {true, false},
	} {
		conf, err := Flags{Devices: flag}.Parse()
		require.NoError(t, err, flag)
		require.Equal(t, want, [2]bool{conf.Devices.Allows(card), conf.Devices.Allows(soft)}, flag)
	}
}

func TestContainerPinLimit(t *testing.T) {
	annotations := map[string]string{"other": "x", PinLimitAnnotation: "50%", PinLimitAnnotation + ".trainer": "1GiB"}
	for container, want := range map[string]pin.Limit{"": {Percent: 50}, "sidecar": {Percent: 50}, "trainer": {Bytes: 1 << 30}} {
		got, err := ContainerPinLimit(annotations, container)
		require.NoError(t, err)
		require.Equal(t, want, got, container)
	}

	for key, want := range map[string]string{
		PinLimitAnnotation + ".other": "8GiB",
		PinLimitAnnotation + ".":      "unknown annotation",
		annotationPrefix + "pinlimit": "unknown annotation",
	} {
		_, err := ContainerPinLimit(map[string]string{key: "-1"}, "trainer")
		require.ErrorContains(t, err, key)
		require.ErrorContains(t, err, want)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("80%", "mlx5_[0-3],0000:0c:*", "pin-limit.a", "512m")
	f.Add("1e9", `\`, "pin-limit", "0%")
	f.Fuzz(func(t *testing.T, pinLimit, devices, key, value string) {
		if conf, err := (Flags{PinLimit: pinLimit, Devices: devices}).Parse(); err == nil {
			require.LessOrEqual(t, conf.PinLimit.Percent, 100.0)
			require.True(t, conf.Devices.Allows(&topology.Device{Name: "rxe0"}) || devices != "all")
		}
		if limit, err := ContainerPinLimit(map[string]string{annotationPrefix + key: value}, "a"); err == nil {
			require.LessOrEqual(t, limit.Percent, 100.0)
			require.False(t, limit.Bytes != 0 && limit.Percent != 0)
		}
	})
}

func TestAnnotationsNarrowTheRulesOfEachContainer(t *testing.T) {
	conf, err := Flags{Devices: "all", Peers: "10.8.0.0/16"}.Parse()
	require.NoError(t, err)
	annotations := map[string]string{annotationPrefix + "peers": "10.8.1.0/24", annotationPrefix + "peers.loader": "10.8.2.0/24"}
	for container, want := range map[string]string{"trainer": "[10.8.1.0/24]", "loader": "[10.8.2.0/24]"} {
		rules, err := ContainerRules(conf.Rules, annotations, container)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(rules.Peers))
	}
	annotations[annotationPrefix+"peers.other"] = "10.9.0.0/24"
	_, err = ContainerRules(conf.Rules, annotations, "trainer")
	assert.ErrorContains(t, err, `peers.other": 10.9.0.0/24 is more than`)
}

func TestAMistakeNeverLiftsARule(t *testing.T) {
	const peers = annotationPrefix + "peers"
	_, err := Flags{Devices: "all", Given: func(flag string) bool { return flag == "rdmaproxy-peers" }}.Parse()
	assert.ErrorContains(t, err, "--rdmaproxy-peers: is empty")
	_, err = ContainerPinLimit(map[string]string{PinLimitAnnotation: "1GiB", PinLimitAnnotation + ".a": " "}, "a")
	assert.ErrorContains(t, err, "is empty")
	_, err = ContainerPinLimit(map[string]string{annotationPrefix + "pkeys": strings.Repeat("0-65535,", 1<<15)}, "a")
	assert.ErrorContains(t, err, "the most is 256, with 262144")

	mistyped := map[string]string{peers + ".wroker": "10.8.0.0/16"}
	assert.ErrorContains(t, CheckTargets(mistyped, "worker"), "correct the name")
	assert.ErrorContains(t, CheckTargets(mistyped, ""), "has no name")
	assert.NoError(t, CheckTargets(mistyped, "wroker"))
	mistyped[peers] = "default"
	assert.NoError(t, CheckTargets(mistyped, "worker"))
	rules, err := ContainerRules(reach.Rules{}, mistyped, "worker")
	require.NoError(t, err)
	assert.False(t, rules.RulesPaths())
}

func TestNamesAreTheSameUnderContainerdAndCRIO(t *testing.T) {
	for _, annotations := range []map[string]string{
		{"io.kubernetes.cri.container-name": "app", "io.kubernetes.cri.sandbox-name": "pod", "io.kubernetes.cri.sandbox-namespace": "ns"},
		{"io.kubernetes.container.name": "app", "io.kubernetes.pod.name": "pod", "io.kubernetes.pod.namespace": "ns"},
	} {
		spec := &specs.Spec{Annotations: annotations}
		assert.Equal(t, [2]string{"ns/pod", "app"}, [2]string{PodName(spec), ContainerName(spec)})
	}
}

func BenchmarkLongestAnnotation(b *testing.B) {
	annotations := map[string]string{annotationPrefix + "pkeys": strings.Repeat("0-65535,", 32000)}
	for b.Loop() {
		_, err := ContainerRules(reach.Rules{}, annotations, "")
		require.NoError(b, err)
	}
}

func TestDevicePatternsWorkOrAreRefused(t *testing.T) {
	dev := &topology.Device{Name: "mlx5_0", Parent: &topology.Parent{PCIAddress: "0000:c1:00.0"}}
	for _, pattern := range []string{"mlx5_0", "mlx5_[0-3]", "c1:00.0", "C1:00.*", "c1:*", "0000:C1:00.0", "0000:c1:*", "*:c1:00.0", "0000:*"} {
		list, err := parseAllowlist(pattern)
		require.NoError(t, err, pattern)
		assert.True(t, list.Allows(dev), pattern)
	}
	for _, pattern := range []string{"mlx5_0:1", "^mlx5_1", "=mlx5_0", "mlx5_0 mlx5_1", "mlx5_0;mlx5_1", "c1:00", "0000:c1:00", "15b3:1021", "'mlx5_0'"} {
		_, err := parseAllowlist(pattern)
		assert.Error(t, err, pattern)
	}
}
