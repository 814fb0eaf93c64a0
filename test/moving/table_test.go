//go:build lab

package moving

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// A line is a command that must succeed under runc, and say the same in a sandbox.
type line struct {
	script string
	// differs is a phrase of docs/moving.md that gives the reason why it does not. says is then
	// a pattern for what the sandbox prints.
	differs, says string
	slow          bool
}

// A setting is a way to start a container.
type setting struct {
	name   string
	config rig.Config
	lines  []line
	slow   bool
	// refusal is what the sandbox's start must fail with, and why is as for differs.
	refusal, why string
}

const (
	usable   = `for d in $(ls /sys/class/infiniband | grep mlx5_[01]); do ibv_devinfo -d $d >/dev/null 2>&1 && echo $d; done; true`
	function = `$(basename $(readlink /sys/class/infiniband/mlx5_0/device))`
	// holding runs a command while a program has objects on the card.
	holding = `mkfifo /tmp/$$; peer </tmp/$$ >/tmp/$$.out & exec 3>/tmp/$$; until [ -s /tmp/$$.out ]; do sleep 0.1; done; `
	eal     = "RUNTIME_DIRECTORY=/tmp dpdk -l 0 --no-pci --no-telemetry --log-level=error "
)

func settings(t *testing.T) []setting {
	huge := rig.TempDir(t)
	rig.Host(t, "sh", "-ec", "echo 32 >/proc/sys/vm/nr_hugepages; mount -t hugetlbfs none "+huge)
	t.Cleanup(func() { rig.Host(t, "sh", "-ec", "umount "+huge+"; echo 0 >/proc/sys/vm/nr_hugepages") })
	edit := func(change func(*specs.Spec)) rig.Config { return rig.Config{Edit: change} }
	devices := []line{{script: usable}, {script: "printf '%s\\n' 'map 65536' register transfer | pin"}}
	return []setting{
		{name: "--device", config: rig.Config{Binds: []string{huge}}, lines: []line{
			{script: "lspci -v -s " + function + " 2>/dev/null | grep -E 'Mellanox|IRQ|in use'"},
			{script: "cat /sys/class/infiniband/mlx5_0/device/config | wc -c"},
			{script: "ethtool -i roce0; ethtool -S roce0 | cut -d: -f1; ls /sys/class/net/roce0/statistics; cat /sys/class/net/roce0/statistics/rx_errors"},
			{script: "cat /sys/module/mlx5_core/initstate; ibstat mlx5_0"},
			{script: "rdma statistic show link mlx5_0/1 | tr -d 0-9 | tr ' ' '\\n' | sort"},
			{script: holding + `rdma resource show qp link mlx5_0/- | grep -o 'type RC state [A-Z]*\|comm peer'; rdma resource show mr dev mlx5_0 | grep -o 'mrlen [0-9]*'`},
			{script: holding + "rdma resource show mlx5_0", differs: "only the container's own objects", says: `^\d+: mlx5_0: pd 1 cq \d qp 1 mr 1 ctx 1 srq 0`},
			{script: "grep -E 'HugePages_|Hugepagesize' /proc/meminfo; cat /sys/kernel/mm/hugepages/*2048kB/free_hugepages"},
			{script: "grep " + huge + " /proc/mounts | grep -o 'hugetlbfs\\|pagesize=2M'; stat -f -c %T " + huge},
			{script: `python3 -c "import mmap, os; f = os.open('` + huge + `/f', os.O_CREAT | os.O_RDWR)
os.ftruncate(f, 2 << 20); m = mmap.mmap(f, 2 << 20); os.unlink('` + huge + `/f'); print(open('/proc/self/smaps').read().count('KernelPageSize:     2048 kB'))"`, slow: true},
			{script: eal + "--huge-dir " + huge},
			{script: eal + "--in-memory", slow: true},
			{script: "UCX_TLS=rc,self mpirun.mpich -n 2 mpich_sum", slow: true},
		}},
		{name: "--device with umad", config: rig.Config{Devices: append(rig.Nodes(t, "mlx5_2"), umadOf(t, "mlx5_2"))}, lines: []line{
			{script: "exec 3<>/dev/infiniband/umad2", differs: "`perfquery`", says: "Operation not permitted"},
		}},
		{name: "nodes as bind mounts", slow: true, lines: devices, config: edit(func(spec *specs.Spec) {
			for _, dev := range spec.Linux.Devices {
				spec.Mounts = append(spec.Mounts, ocibundle.Bind(dev.Path, dev.Path, "rw"))
			}
			spec.Linux.Devices = nil
		})},
		{name: "a volume, of which the cgroup allows one card", lines: devices, config: edit(asVolume)},
		{name: "a volume that the cgroup denies", refusal: "give it the device with --device", why: "device cgroup", config: edit(func(spec *specs.Spec) {
			asVolume(spec)
			spec.Linux.Resources.Devices = spec.Linux.Resources.Devices[:1]
		})},
		{name: "--privileged", slow: true, lines: devices, config: privileged(t, nil)},
		{name: "--privileged -v /dev:/dev", slow: true, lines: devices, config: privileged(t, func(spec *specs.Spec) {
			spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(m.Destination, "/dev") })
			spec.Mounts = append(spec.Mounts, ocibundle.Bind("/dev", "/dev", "rw"))
			spec.Linux.Devices = append(spec.Linux.Devices, specs.LinuxDevice{Path: "/dev/vda", Type: "b", Major: 254})
		})},
		{name: "--network=host under the first runtime", config: rig.Config{Flags: []string{"--network=sandbox"}},
			refusal: "--runtime=runsc-rdma-host", why: "`runsc-rdma-host`"},
	}
}

func asVolume(spec *specs.Spec) {
	spec.Linux.Devices, spec.Mounts = nil, append(spec.Mounts, ocibundle.Bind("/dev/infiniband", "/dev/infiniband", "rw"))
}

func privileged(t *testing.T, more func(*specs.Spec)) rig.Config {
	nodes, err := filepath.Glob("/dev/infiniband/*")
	require.NoError(t, err)
	return rig.Config{Devices: append(nodes, "/dev/kmsg"), AddCaps: []string{"CAP_SYS_ADMIN"}, Edit: func(spec *specs.Spec) {
		spec.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
		if more != nil {
			more(spec)
		}
	}}
}

func umadOf(t *testing.T, device string) string {
	rig.Host(t, "modprobe", "ib_umad")
	t.Cleanup(func() { rig.Host(t, "rmmod", "ib_umad") })
	return "/dev/infiniband/" + strings.TrimSpace(rig.Host(t, "sh", "-c", "ls /sys/class/infiniband/"+device+"/device/infiniband_mad | grep umad"))
}

func TestCommandLinesEndAsUnderRunc(t *testing.T) {
	rig.LabOnly(t)
	page, err := os.ReadFile("../../docs/moving.md")
	require.NoError(t, err)
	explained := func(t *testing.T, phrase string) {
		assert.True(t, strings.Contains(strings.Join(strings.Fields(string(page)), " "), phrase), "the manual lacks %q", phrase)
	}
	for _, s := range settings(t) {
		t.Run(s.name, func(t *testing.T) {
			if s.slow {
				rig.Thorough(t)
			}
			if s.refusal != "" {
				refused := rig.Start(t, s.config, "true").Init
				assert.NotZero(t, refused.Wait(t))
				assert.Contains(t, refused.Output(), s.refusal)
				explained(t, s.why)
				return
			}
			sandbox := rig.Start(t, s.config)
			s.config.Runtime = rig.Runc
			runc := rig.Start(t, s.config)
			for _, l := range s.lines {
				if l.slow && !rig.IsThorough() {
					continue
				}
				want, got := runc.Run(t, "bash", "-ec", l.script), sandbox.Exec(t, "bash", "-ec", l.script)
				if status := got.Wait(t); l.differs == "" {
					assert.NotEmpty(t, want, l.script)
					assert.Equal(t, want, got.Output(), l.script)
					assert.Zero(t, status, l.script)
				} else {
					assert.Regexp(t, l.says, got.Output(), l.script)
					explained(t, l.differs)
				}
			}
		})
	}
}

func TestAPrivilegedContainerStartsBesideACardThatItMayNotHave(t *testing.T) {
	rig.LabOnly(t)
	config := privileged(t, nil)
	config.Flags = []string{"--rdmaproxy-devices=" + strings.TrimPrefix(strings.TrimSpace(rig.Host(t, "sh", "-c", "echo "+function)), "0000:")}
	assert.Equal(t, "mlx5_0\nuverbs0\n", rig.Run(t, config, "sh", "-ec", usable+"; ls /dev/infiniband | grep uverbs"))
}

func TestSmallPagesAreNeverSilent(t *testing.T) {
	rig.LabOnly(t)
	const setting = "/sys/kernel/mm/transparent_hugepage/shmem_enabled"
	require.NoError(t, os.WriteFile(setting, []byte("never"), 0))
	t.Cleanup(func() { assert.NoError(t, os.WriteFile(setting, []byte("advise"), 0)) })
	c := rig.Start(t, rig.Config{})
	assert.Contains(t, c.Shell(t, "perl -e 'shmget(0, 1 << 21, 04600) // die'; cat /proc/driver/rdmaproxy"), "pages: small")
	assert.Contains(t, c.Log(), "asked for huge pages")

	rig.Host(t, rig.RunscPath(), "rdma", "configure", "--huge-pages")
	assert.NotContains(t, rig.Run(t, rig.Config{}, "cat", "/proc/driver/rdmaproxy"), "pages: small")
	require.NoError(t, os.WriteFile(setting, []byte("never"), 0))
	assert.Contains(t, rig.Host(t, "sh", "-ec", "systemd-tmpfiles --create rdmaproxy.conf; cat "+setting), "[advise]", "as at a boot")
	rig.Host(t, rig.RunscPath(), "rdma", "configure", "--huge-pages", "--remove")
	assert.NoFileExists(t, "/etc/tmpfiles.d/rdmaproxy.conf")
}

func TestUCXPerftestBetweenTwoContainers(t *testing.T) {
	rig.Thorough(t)
	rig.LabOnly(t)
	for _, runtime := range []rig.Runtime{rig.Runc, rig.Runsc} {
		port, sent := rig.Port(), rig.SentPackets(t, "mlx5_1")
		argv := strings.Fields("ucx_perftest -P 0 -t tag_bw -s 65536 -n 200 -w 1 -f -p " + port)
		server := rig.Start(t, rig.Config{Runtime: runtime}, argv...)
		server.WaitListening(t, server.Init, port)
		assert.Regexp(t, `(?m)^\D*200 `, rig.Run(t, rig.Config{Runtime: runtime, Device: "mlx5_1"}, append(argv, "127.0.0.1")...), runtime)
		server.Init.Succeed(t)
		assert.Greater(t, rig.SentPackets(t, "mlx5_1"), sent+200, runtime)
	}
}
