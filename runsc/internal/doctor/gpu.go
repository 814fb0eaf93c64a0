package doctor

import (
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

const nvidiaVersion = "proc/driver/nvidia/version"

// GPU holds what runsc's flags and nvproxy say about NVIDIA's driver.
type GPU struct {
	// On is --nvproxy.
	On bool
	// Versions are those that nvproxy supports, oldest first. It is nil if a flag waives that list.
	Versions []string
}

func (h *Host) checkGPU() []Finding {
	switch {
	case h.read(nvidiaVersion) != "":
		return []Finding{h.checkDriverVersion(), h.checkDMABuf(), h.checkPeerMapping()}
	case h.GPU.On:
		return []Finding{{
			Check: "nvproxy", Status: Fail, Fix: "modprobe nvidia_uvm  # or leave out --nvproxy",
			Message: "no NVIDIA driver is loaded, so no sandbox starts with --nvproxy",
		}}
	}
	return []Finding{{Check: "dma-buf", Status: OK, Message: "not needed: no NVIDIA driver is loaded"}}
}

func (h *Host) checkDriverVersion() Finding {
	version := h.field(nvidiaVersion, `\s(\d+\.\d+(?:\.\d+)?)\s`)
	if h.GPU.Versions == nil || slices.Contains(h.GPU.Versions, version) {
		return Finding{Check: "nvproxy", Status: OK, Message: "--nvproxy takes NVIDIA's driver " + version}
	}
	f := Finding{
		Check: "nvproxy", Status: Warn, Fix: "runsc nvproxy list-supported-drivers  # and install one of those",
		Message: "nvproxy does not support NVIDIA's driver " + version + ", so no sandbox starts with --nvproxy; the newest that it does is " +
			h.GPU.Versions[len(h.GPU.Versions)-1],
	}
	if h.GPU.On {
		f.Status = Fail
	}
	return f
}

func (h *Host) checkDMABuf() Finding {
	if strings.Contains(h.read(nvidiaVersion), "Open Kernel Module") {
		return Finding{Check: "dma-buf", Status: OK, Message: "NVIDIA's open kernel modules can export GPU memory"}
	}
	return Finding{
		Check: "dma-buf", Status: Warn, Fix: "apt install nvidia-open && reboot",
		Message: "GPUDirect needs NVIDIA's open kernel modules: the proprietary ones export no dma-buf, and the proxy does not pass addresses on to nvidia-peermem",
	}
}

// checkPeerMapping matters only beside a ConnectX. The driver's other condition is CAP_SYS_ADMIN on
// the host, which no Sentry has.
func (h *Host) checkPeerMapping() Finding {
	isConnectX := func(dev topology.Device) bool { return dev.DriverID.String() == "mlx5" }
	if h.RDMA == nil || !slices.ContainsFunc(h.RDMA.Devices, isConnectX) {
		return Finding{Check: "ibgda", Status: OK, Message: "not needed: the host has no ConnectX"}
	}
	if h.field("proc/driver/nvidia/params", `(?m)^RegistryDwords:.*\b(PeerMappingOverride=(?:0x)?0*1)\b`) != "" {
		return Finding{Check: "ibgda", Status: OK, Message: "a GPU may ring a card's doorbells"}
	}
	return Finding{
		Check: "ibgda", Status: Warn,
		Fix:     `echo 'options nvidia NVreg_RegistryDwords="PeerMappingOverride=1;"' >/etc/modprobe.d/nvidia-ibgda.conf && update-initramfs -u && reboot`,
		Message: "without PeerMappingOverride=1 a GPU may not ring a card's doorbells, so NVSHMEM's IBGDA and NCCL's GIN fall back to the CPU",
	}
}
