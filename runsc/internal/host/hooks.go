//go:build rdmahooks

package host

import (
	"fmt"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/cmd"
	runsc "gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

// InstallHooks makes runsc use the proxy when it has --rdmaproxy.
func InstallHooks() {
	container.Hooks.BeforeCreate = beforeCreate
	container.Hooks.BeforeStart = beforeStart
	container.Hooks.AfterUpdate = afterUpdate
	cmd.AdjustDoSpec = adjustDoSpec
	cmd.MissingSidecars = missingSidecars
	probe.InstallHooks()
}

func beforeCreate(runscConf *runsc.Config, spec *specs.Spec) error {
	if err := checkSidecars(); err != nil {
		return err
	}
	if _, err := config.FromRunsc(runscConf); err != nil || !runscConf.RDMAProxy {
		return err
	}
	_, err := config.ContainerPinLimit(spec.Annotations, specutils.ContainerName(spec))
	return err
}

func beforeStart(runscConf *runsc.Config, c *container.Container) error {
	isRoot := specutils.IsRootContainer(c.Spec)
	if !runscConf.RDMAProxy || isRoot && !specutils.RDMASandboxEnabled(c.Spec, runscConf) {
		return nil
	}
	conf, err := config.FromRunsc(runscConf)
	if err == nil && isRoot {
		err = sendCgroups(c)
	}
	if err == nil {
		err = sendContainer(conf, c)
	}
	if err != nil {
		return fmt.Errorf("rdmaproxy: %w", err)
	}
	return nil
}

// afterUpdate ignores --rdmaproxy, which `runsc update` need not be given.
func afterUpdate(_ *runsc.Config, c *container.Container) error {
	if err := sendUpdate(c); err != nil {
		return fmt.Errorf("rdmaproxy: updating the pin budget: %w", err)
	}
	return nil
}

// adjustDoSpec gives `runsc --rdmaproxy do` the host's devices, and the network
// that they are on.
func adjustDoSpec(runscConf *runsc.Config, spec *specs.Spec) error {
	if !runscConf.RDMAProxy {
		return nil
	}
	conf, err := config.FromRunsc(runscConf)
	if err != nil {
		return err
	}
	host, err := probe.Host()
	if err != nil {
		return err
	}
	host.Close()
	if !runscConf.IsFlagExplicitlySet("network") {
		runscConf.Network = runsc.NetworkHost
	}
	return addHostDevices(conf, host.Description, spec)
}
