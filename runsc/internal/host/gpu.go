package host

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runsc "gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/specutils"
)

// checkGPUs refuses a pod that would start without the GPUs that it was allotted. By default
// NVIDIA's device plugin only names them, for a wrapper of runc to act on.
func checkGPUs(conf *runsc.Config, spec *specs.Spec) error {
	if specutils.SpecContainerType(spec) != specutils.ContainerTypeContainer || spec.Process == nil || specutils.GPUFunctionalityRequested(spec, conf) {
		return nil
	}
	// An image may say "all", but only the plugin knows a UUID.
	if !slices.ContainsFunc(spec.Process.Env, func(v string) bool { return strings.HasPrefix(v, "NVIDIA_VISIBLE_DEVICES=GPU-") }) {
		return nil
	}
	return errors.New("the container was allotted a GPU by NVIDIA_VISIBLE_DEVICES alone, and would have none; " +
		"run NVIDIA's device plugin with DEVICE_LIST_STRATEGY=cdi-cri, or the GPU Operator with cdi.enabled=true")
}

// gpuNodes returns the nodes of the host's NVIDIA driver that nvproxy serves.
func gpuNodes() (nodes []specs.LinuxDevice) {
	gpus, _ := filepath.Glob("/dev/nvidia[0-9]*")
	for _, path := range append(gpus, "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools") {
		nodes = appendNode(nodes, path, path)
	}
	return nodes
}
