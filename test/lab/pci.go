package lab

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
)

// videoMemoryMiB is the size of the GPU's BAR.
const videoMemoryMiB = 64

// pciArguments gives QEMU a PCIe machine whose RAM the cards can map, with each card behind a
// bridge of its own. The GPU shares a switch with the first card.
func pciArguments(dir string, job Job) []string {
	if len(job.Cards) == 0 && !job.GPU && !job.NUMA {
		return nil
	}
	args := memoryArguments(job)
	device := func(format string, values ...any) { args = append(args, "-device", fmt.Sprintf(format, values...)) }
	if job.IOMMU {
		device("intel-iommu,caching-mode=on,intremap=off")
	}
	roots := [2]string{"pcie.0", "pcie.0"}
	// Linux probes the last of these first, and names the cards in that order.
	for node := range slices.Backward(roots[:]) {
		if job.NUMA {
			roots[node] = fmt.Sprint("node", node)
			device("pxb-pcie,id=%s,bus=pcie.0,bus_nr=%d,numa_node=%d", roots[node], 0x40<<node, node)
		}
	}
	for i := range max(len(job.Cards), 1) {
		bridge := fmt.Sprint("bridge", i)
		device("pcie-root-port,id=%s,bus=%s,chassis=%d,io-reserve=0", bridge, roots[min(i, 1)], i+1)
		if i == 0 && job.GPU {
			device("x3130-upstream,id=switch,bus=%s", bridge)
			bridge = "beside-gpu"
			for slot, port := range []string{bridge, "gpu"} {
				device("xio3130-downstream,id=%s,bus=switch,chassis=100,slot=%d", port, slot)
			}
			args = append(args, "-object", fmt.Sprintf("memory-backend-memfd,id=video,share=on,size=%dM", videoMemoryMiB))
			device("ivshmem-plain,bus=gpu,memdev=video")
		}
		if i < len(job.Cards) {
			card, _ := json.Marshal(map[string]any{
				"driver": "vfio-user-pci", "bus": bridge, "x-msg-timeout": 600000,
				"socket": map[string]string{"type": "unix", "path": cardSocket(dir, i)},
			})
			device("%s", card)
		}
	}
	return args
}

// memoryArguments gives each NUMA node half of the CPUs and of the memory.
func memoryArguments(job Job) []string {
	mib, machine := cmp.Or(job.MemoryMiB, defaultMemoryMiB), fmt.Sprint("q35,max-ram-below-4g=", lowMemory)
	if !job.NUMA {
		return []string{"-object", fmt.Sprintf("memory-backend-memfd,id=ram,share=on,size=%dM", mib), "-machine", machine + ",memory-backend=ram"}
	}
	args, cpus := []string{"-machine", machine}, cmp.Or(job.CPUs, defaultCPUs)/2
	for node := range 2 {
		args = append(args,
			"-object", fmt.Sprintf("memory-backend-memfd,id=ram%d,share=on,size=%dM", node, mib/2),
			"-numa", fmt.Sprintf("node,nodeid=%d,memdev=ram%[1]d,cpus=%d-%d", node, node*cpus, (node+1)*cpus-1))
	}
	return append(args, "-numa", "dist,src=0,dst=1,val=21")
}
