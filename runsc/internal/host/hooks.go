//go:build rdmahooks

package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runsc "gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// InstallHooks makes runsc use the proxy when it has --rdmaproxy.
func InstallHooks() {
	container.Ext = extension{}
	sandbox.PlanLinks = planLinks
}

// extension implements container.Extension.
type extension struct{}

func (extension) MissingSidecars(dir string, names []string) error {
	return missingSidecars(dir, names)
}

func (extension) BeforeCreate(runscConf *runsc.Config, spec *specs.Spec) error {
	if err := checkSidecars(); err != nil {
		return err
	}
	conf, err := config.FromRunsc(runscConf)
	if err != nil || !runscConf.RDMAProxy {
		return err
	}
	if _, err := config.ContainerPinLimit(spec.Annotations, config.ContainerName(spec)); err != nil {
		return err
	}
	rules, err := config.ContainerRules(conf.Rules, spec.Annotations, config.ContainerName(spec))
	if err != nil {
		return err
	}
	if err := gatherNodes(conf, spec); err != nil {
		return err
	}
	adjustForRootless(runscConf, spec)
	return cmp.Or(conf.CheckDEVX(rules), checkNetwork(runscConf, spec), checkGPUs(runscConf, spec), checkPorts(conf, rules, spec))
}

// adjustForRootless does without a cgroup where the spec sets no limit, as runc does when it may not make one.
func adjustForRootless(conf *runsc.Config, spec *specs.Spec) {
	if inUserNamespace() && (spec.Linux == nil || spec.Linux.Resources == nil || spec.Linux.Resources.Memory == nil && spec.Linux.Resources.CPU == nil) {
		conf.IgnoreCgroups = true
	}
}

func (extension) BeforeStart(runscConf *runsc.Config, c *container.Container) error {
	isRoot := specutils.IsRootContainer(c.Spec)
	if !runscConf.RDMAProxy || isRoot && !specutils.RDMASandboxEnabled(c.Spec, runscConf) {
		return nil
	}
	conf, err := config.FromRunsc(runscConf)
	if err == nil && isRoot {
		err = introduce(Located{c, absolute(runscConf.RootDir)}, runscConf.LogFilename)
	}
	if err == nil && isRoot && conf.ODP {
		err = offerLazyPaging(c.Sandbox)
	}
	if err == nil {
		err = sendContainer(conf, c, specutils.GPUFunctionalityRequested(c.Spec, runscConf))
	}
	if errors.Is(err, errNoAnswer) {
		return explainDeath(runscConf.LogFilename, c.Sandbox, err)
	}
	if err != nil {
		return fmt.Errorf("rdmaproxy: %w", err)
	}
	return nil
}

// introduce tells a new sandbox of the node. No untrusted code has run in it yet, so its terms can
// be believed.
func introduce(l Located, logFile string) error {
	if err := forwardWarnings(logFile, l.Tenant().Name(), l.Sandbox); err != nil {
		return err
	}
	if err := sendCgroups(l.Container); err != nil {
		return err
	}
	if _, err := Obey(l.Sandbox, api.Obedience{}); err != nil {
		return err
	}
	if err := joinBudget(l); err != nil {
		return err
	}
	_, err := TendBudget()
	return err
}

func (extension) ExplainExit(conf *runsc.Config, c *container.Container, err error) error {
	if !conf.RDMAProxy || c.Sandbox == nil {
		return err
	}
	return explainDeath(conf.LogFilename, c.Sandbox, err)
}

// AfterUpdate ignores --rdmaproxy, which `runsc update` need not be given.
func (extension) AfterUpdate(conf *runsc.Config, c *container.Container) error {
	if err := sendUpdate(c); err != nil {
		return fmt.Errorf("rdmaproxy: updating the pin budget: %w", err)
	}
	return nil
}

// AdjustDoSpec gives `runsc --rdmaproxy do` the host's cards, the network that they are
// on and, with --nvproxy, its GPUs.
func (extension) AdjustDoSpec(runscConf *runsc.Config, spec *specs.Spec) error {
	if !runscConf.RDMAProxy {
		return nil
	}
	conf, err := config.FromRunsc(runscConf)
	if err != nil {
		return err
	}
	if !runscConf.IsFlagExplicitlySet("network") {
		runscConf.Network = runsc.NetworkHost
	}
	var gpus []specs.LinuxDevice
	if runscConf.NVProxy {
		gpus = gpuNodes()
	}
	nodes, err := hostNodes(conf)
	if err != nil && len(gpus) == 0 {
		return err
	}
	spec.Linux = cmp.Or(spec.Linux, new(specs.Linux))
	spec.Linux.Devices = slices.Concat(spec.Linux.Devices, nodes, gpus)
	return nil
}
