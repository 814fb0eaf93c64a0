package probe

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// fakeHost is a simulated sysfs.
type fakeHost struct {
	*testing.T
	sysfs
	devices []topology.Device
}

func newFakeHost(t *testing.T) *fakeHost {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	h := &fakeHost{T: t, sysfs: sysfs(root)}
	h.write("class/infiniband_verbs", "abi_version", "6")
	h.write("devices/system/node", "has_cpu", "0-1", "online", "0-1")
	return h
}

func (h *fakeHost) write(dir string, namesAndValues ...string) {
	for i := 0; i < len(namesAndValues); i += 2 {
		file := h.path(dir + "/" + namesAndValues[i])
		require.NoError(h, os.MkdirAll(filepath.Dir(file), 0o755))
		require.NoError(h, os.WriteFile(file, []byte(namesAndValues[i+1]+"\n"), 0o644))
	}
}

func (h *fakeHost) link(name, target string) {
	require.NoError(h, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	require.NoError(h, os.MkdirAll(h.path(target), 0o755))
	require.NoError(h, os.Symlink(strings.Repeat("../", strings.Count(name, "/"))+target, h.path(name)))
}

func (h *fakeHost) function(parent, address, class, vendor, driver string, node int) string {
	dir := parent + "/" + address
	h.write(dir, "class", class, "vendor", vendor, "device", "0x1021", "numa_node", fmt.Sprint(node),
		"local_cpulist", []string{"0-55", "56-111"}[node], "local_cpus", "ff", "max_link_speed", "32.0 GT/s PCIe", "max_link_width", "16",
		"current_link_speed", "16.0 GT/s PCIe", "current_link_width", "8", "config", "of "+address,
		"uevent", "DRIVER="+driver+"\nPCI_SLOT_NAME="+address, "vpd", "serial number")
	h.link(dir+"/driver", "bus/pci/drivers/"+driver)
	h.link("bus/pci/devices/"+address, dir)
	return dir
}

func (h *fakeHost) nic(parent string) {
	n := len(h.devices)
	name, uverbs := fmt.Sprint("mlx5_", n), fmt.Sprint("uverbs", n)
	dir := parent + "/infiniband/" + name
	h.write(dir, "node_type", "1: CA", "fw_ver", "28.39.1002", "vendor_secret", "1", "tc/1/traffic_class", "Global tclass=96")
	h.write(dir+"/ports/1", "link_layer", "InfiniBand", "state", "4: ACTIVE", "phys_state", "5: LinkUp", "cap_mask", "0xa751e848",
		"lid", "0x1a", "sm_lid", "0x1", "lid_mask_count", "0", "gids/0", "fe80:0000:0000:0000:a088:c203:0000:001"+fmt.Sprint(n),
		"pkeys/0", "0xffff", "counters/port_rcv_data", "7", "hw_counters/out_of_buffer", "0")
	h.link(dir+"/device", parent)
	h.link("class/infiniband/"+name, dir)
	h.write(parent+"/infiniband_verbs/"+uverbs, "dev", fmt.Sprint("231:", 192+n), "ibdev", name, "abi_version", "1")
	h.link("class/infiniband_verbs/"+uverbs, parent+"/infiniband_verbs/"+uverbs)
	h.devices = append(h.devices, topology.Device{
		Name: name, Index: uint32(n), DriverID: 1, Ports: []topology.Port{{Number: 1}},
		Uverbs: topology.CharDev{Name: uverbs, Major: 231, Minor: uint32(192 + n), ABI: 1},
	})
}

func gpuAddress(i int) string { return fmt.Sprintf("0000:%x3:00.0", i+1) }
func nicAddress(i int) string { return fmt.Sprintf("0000:%x4:00.0", i+1) }

// eightByEight has two sockets. Each has four PCIe switches, with a GPU and a
// NIC behind each.
func eightByEight(t *testing.T, under string) *fakeHost {
	h := newFakeHost(t)
	for i := range 8 {
		bridge := func(parent, address string) string {
			return h.function(parent, fmt.Sprintf("0000:%x%s", i+1, address), "0x060400", "0x1000", "pcieport", i/4)
		}
		upstream := bridge(bridge(fmt.Sprintf("%s/pci0000:%x0", under, i+1), "0:01.0"), "1:00.0")
		h.function(bridge(upstream, "2:00.0"), gpuAddress(i), "0x030200", "0x10de", "nvidia", i/4)
		h.nic(h.function(bridge(upstream, "2:01.0"), nicAddress(i), "0x020700", "0x15b3", "mlx5_core", i/4))
		h.function(bridge(upstream, "2:02.0"), fmt.Sprintf("0000:%x5:00.0", i+1), "0x010802", "0x144d", "nvme", i/4)
	}
	return h
}

// give returns what the Sentry gets for a container with the given devices.
func (h *fakeHost) give(indexes ...int) *topology.View {
	desc := &topology.Description{Version: topology.Version, VerbsABI: h.verbsABI()}
	for _, i := range indexes {
		require.NoError(h, h.describe(&h.devices[i]))
		desc.Devices = append(desc.Devices, h.devices[i])
	}
	desc.PCI = h.pciTopology(desc.Devices)
	data, err := json.Marshal(desc)
	require.NoError(h, err)
	received := new(topology.Description)
	require.NoError(h, json.Unmarshal(data, received))
	view, err := h.view(received)
	require.NoError(h, err)
	h.Cleanup(view.Close)
	return view
}

// sharedLevels counts the directories that two paths have in common, which is
// how NCCL and UCX judge distance.
func sharedLevels(a, b string) int {
	as, bs := strings.Split(a, "/"), strings.Split(b, "/")
	n := 0
	for n < min(len(as), len(bs)) && as[n] == bs[n] {
		n++
	}
	return n
}

func TestEachGPUFindsItsNIC(t *testing.T) {
	for name, under := range map[string]string{"bare metal": "devices", "Hyper-V": "devices/LNXSYSTM:00/VMBUS:01"} {
		t.Run(name, func(t *testing.T) {
			host := eightByEight(t, under)
			sys := mountSysfs(t, host.give(0, 1, 2, 3, 4, 5, 6, 7), 16)
			for i := range 8 {
				// NCCL reaches a GPU through its bus, and UCX through /sys/bus.
				address := gpuAddress(i)
				gpu := sys.realpath("class/pci_bus/" + address[:7] + "/../../" + address)
				assert.Equal(t, host.resolve(host.path("bus/pci/devices/"+address)), gpu)
				assert.Equal(t, gpu, sys.realpath("bus/pci/devices/"+address))
				// NVSHMEM goes by the bridge above the bus.
				assert.Equal(t, gpu, sys.realpath("class/pci_bus/"+address[:7]+"/device/"+address))

				var nearest string
				for _, name := range sys.list("class/infiniband") {
					if nic := sys.realpath("class/infiniband/" + name + "/device"); sharedLevels(gpu, nic) > sharedLevels(gpu, nearest) {
						nearest = nic
					}
				}
				require.Equal(t, nicAddress(i), path.Base(nearest))

				// Each socket's devices get half of the sandbox's CPUs.
				for _, dir := range []string{gpu, nearest} {
					assert.Equal(t, []string{"0-7\n", "8-15\n"}[i/4], sys.read(dir+"/local_cpulist"))
					assert.Equal(t, []string{"00ff\n", "ff00\n"}[i/4], sys.read(dir+"/local_cpus"))
					assert.Equal(t, "0-15\n", sys.read("devices/system/node/node"+strings.TrimSpace(sys.read(dir+"/numa_node"))+"/cpulist"))
					assert.Equal(t, "16\n", sys.read(dir+"/../max_link_width"))
					assert.Equal(t, "0x060400\n", sys.read(dir+"/../../class"))
					assert.Equal(t, "8\n", sys.read(dir+"/current_link_width"))
					assert.Equal(t, "of "+path.Base(path.Dir(dir))+"\n", sys.read(dir+"/../config"))
					assert.Equal(t, "bus/pci", sys.realpath(dir+"/subsystem"))
				}
				assert.Equal(t, "0x15b3\n", sys.read(nearest+"/vendor"))
				assert.Equal(t, "bus/pci/drivers/mlx5_core", sys.realpath(nearest+"/driver"))
				assert.Equal(t, fmt.Sprint("mlx5_", i, "\n"), sys.read(fmt.Sprint(nearest, "/infiniband_verbs/uverbs", i, "/ibdev")))
			}
		})
	}
}

func TestOnlyTheContainersNICsShow(t *testing.T) {
	host := eightByEight(t, "devices")
	view := host.give(5)
	assert.Equal(t, &topology.Parent{
		Path:       "devices/pci0000:60/0000:60:01.0/0000:61:00.0/0000:62:01.0/0000:64:00.0",
		PCIAddress: "0000:64:00.0", Driver: "mlx5_core", NUMANode: 1,
	}, view.Devices[0].Parent)
	assert.Equal(t, uint64(0xa088c20300000015), view.Devices[0].Ports[0].GUID)

	sys := mountSysfs(t, view, 16)
	assert.Equal(t, []string{"mlx5_5"}, sys.list("class/infiniband"))
	assert.Equal(t, []string{"abi_version", "uverbs5"}, sys.list("class/infiniband_verbs"))
	assert.Equal(t, []string{nicAddress(5)}, sys.list("bus/pci/drivers/mlx5_core"))
	functions := sys.list("bus/pci/devices")
	for i := range 8 {
		assert.Contains(t, functions, gpuAddress(i))
		assert.NotContains(t, functions, fmt.Sprintf("0000:%x5:00.0", i+1), "a disk")
		if i != 5 {
			assert.NotContains(t, functions, nicAddress(i))
		}
	}
	const dir = "class/infiniband/mlx5_5"
	assert.NotContains(t, sys.list(dir), "vendor_secret")
	assert.NotContains(t, sys.list(dir+"/device"), "vpd")

	assert.Equal(t, "7\n", sys.read(dir+"/ports/1/counters/port_rcv_data"))
	host.write(dir, "ports/1/counters/port_rcv_data", "8")
	assert.Equal(t, "8\n", sys.read(dir+"/ports/1/counters/port_rcv_data"))
	host.write(dir, "tc/1/traffic_class", "Global tclass=104")
	assert.Equal(t, "Global tclass=104\n", sys.read(dir+"/tc/1/traffic_class"))
}

func TestSubFunction(t *testing.T) {
	host := eightByEight(t, "devices")
	function := host.resolve(host.path("bus/pci/devices/" + nicAddress(6)))
	host.nic(function + "/mlx5_core.sf.2")
	sys := mountSysfs(t, host.give(8), 4)
	assert.Equal(t, function+"/mlx5_core.sf.2", sys.realpath("class/infiniband/mlx5_8/device"))
	assert.Equal(t, "2-3\n", sys.read("class/infiniband/mlx5_8/device/../local_cpulist"))
	assert.Contains(t, sys.list("bus/pci/devices"), gpuAddress(6))
}

func TestAVirtualFunctionComesWithItsFirst(t *testing.T) {
	host := eightByEight(t, "devices/LNXSYSTM:00/VMBUS:01")
	bridge := path.Dir(host.resolve(host.path("bus/pci/devices/" + nicAddress(0))))
	host.nic(host.function(bridge, "0000:14:03.2", "0x020700", "0x15b3", "mlx5_core", 0))
	host.function(bridge, "0000:14:03.0", "0x020700", "0x15b3", "mlx5_core", 0)
	assert.Subset(t, mountSysfs(t, host.give(8), 4).list("bus/pci/devices"), []string{"0000:14:00.0", "0000:14:03.0", "0000:14:03.2"})
}
