package container

import (
	"os"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
)

// ProbePath is where this program appears in a container.
const ProbePath = "/rdmaproxy-bench"

// writeBundle writes the spec that every runtime gets.
func writeBundle(bundle ocibundle.Bundle, device string, memoryLimit int64) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	nodes, err := ocibundle.Nodes(device)
	if err != nil {
		return err
	}
	spec, err := bundle.NewSpec(&specs.Process{
		Args:         []string{ProbePath, "probe"},
		Env:          []string{"PATH=" + os.Getenv("PATH")},
		Cwd:          "/",
		Capabilities: ocibundle.Capabilities("CAP_IPC_LOCK"),
	}, []string{"/opt"}, nodes)
	if err != nil {
		return err
	}
	spec.Root.Readonly, spec.Mounts = true, append(spec.Mounts, ocibundle.Bind(self, ProbePath, "ro"))
	if memoryLimit != 0 {
		ocibundle.LimitMemory(spec, memoryLimit)
	}
	return bundle.Write(spec)
}
