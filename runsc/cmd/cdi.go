package cmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cmd/util"
	runsc "gvisor.dev/gvisor/runsc/config"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

func init() { register(new(cdiCommand)) }

// allDevices is the CDI name of all devices together.
const allDevices = "all"

// cdiCommand is `runsc rdma cdi`.
type cdiCommand struct {
	output string
	kind   string
}

func (*cdiCommand) Name() string { return "cdi" }

func (*cdiCommand) Synopsis() string { return "write a CDI spec for the host's RDMA devices" }

func (*cdiCommand) Usage() string {
	return `Usage: runsc rdma cdi [--output FILE] [--kind VENDOR/CLASS]

Writes a Container Device Interface spec with an entry for each supported device,
and one called "all". Each entry also brings rdma_cm. Nodes can be numbered anew
at boot, so write the spec at each boot, under /var/run/cdi. If the runtime has
--rdmaproxy-devices, give runsc the same flag here.

Example:
  sudo runsc rdma cdi --output /var/run/cdi/rdmaproxy.yaml
  docker run --runtime=runsc-rdma --device rdmaproxy/device=mlx5_0 IMAGE ibv_devinfo

Flags:
`
}

func (c *cdiCommand) SetFlags(f *flag.FlagSet) {
	f.StringVar(&c.output, "output", "", "replace this `file`, ending in .yaml or .json, in place of printing YAML")
	f.StringVar(&c.kind, "kind", "rdmaproxy/device", "the spec's `vendor/class`")
}

func (c *cdiCommand) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	if f.NArg() != 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	allowed, err := allowedDevices(args[0].(*runsc.Config).ToFlags())
	if err != nil {
		return util.Errorf("%v", err)
	}
	view, err := probe.Host()
	if err != nil {
		return util.Errorf("%v", err)
	}
	defer view.Close()
	spec, err := cdiSpec(view.Description, allowed, c.kind, os.Stderr)
	switch {
	case err != nil:
	case c.output == "":
		err = printCDISpec(spec, os.Stdout)
	default:
		err = writeCDISpec(spec, c.output)
	}
	if err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}

// allowedDevices finds --rdmaproxy-devices among runsc's flags.
func allowedDevices(runscFlags []string) (config.Allowlist, error) {
	flags := config.Flags{Devices: "all"}
	for _, given := range runscFlags {
		if devices, ok := strings.CutPrefix(given, "--rdmaproxy-devices="); ok {
			flags.Devices = devices
		}
	}
	conf, err := flags.Parse()
	return conf.Devices, err
}

// cdiSpec describes the host's devices, and tells warnings of those left out.
func cdiSpec(host *topology.Description, allowed config.Allowlist, kind string, warnings io.Writer) (*cdispec.Spec, error) {
	// A name of one letter makes the CDI library panic, here and in the engines.
	vendor, class := parser.ParseQualifier(kind)
	if len(vendor) < 2 || len(class) < 2 || parser.ValidateVendorName(vendor) != nil || parser.ValidateClassName(class) != nil {
		return nil, fmt.Errorf("--kind=%s must be VENDOR/CLASS, each of two characters or more, such as example.com/rdma", kind)
	}
	// The engine reads each node's numbers when it starts a container.
	node := func(dev topology.CharDev) *cdispec.DeviceNode {
		return &cdispec.DeviceNode{Path: dev.Path(), Permissions: "rw"}
	}
	spec := &cdispec.Spec{Kind: kind}
	all := cdispec.Device{Name: allDevices}
	for _, dev := range host.Devices {
		if err := requireDriver(dev.DriverID); err != nil {
			_, _ = fmt.Fprintf(warnings, "Leaving out %s: %v\n", dev.Name, err)
			continue
		}
		if !allowed.Allows(&dev) {
			_, _ = fmt.Fprintf(warnings, "Leaving out %s: --rdmaproxy-devices does not allow it\n", dev.Name)
			continue
		}
		all.ContainerEdits.DeviceNodes = append(all.ContainerEdits.DeviceNodes, node(dev.Uverbs))
		name := dev.Name
		if name == allDevices || parser.ValidateDeviceName(name) != nil {
			name = dev.Uverbs.Name
			_, _ = fmt.Fprintf(warnings, "Listing %s as %s: CDI cannot take its name.\n", dev.Name, name)
		}
		spec.Devices = append(spec.Devices, cdispec.Device{
			Name:           name,
			ContainerEdits: cdispec.ContainerEdits{DeviceNodes: []*cdispec.DeviceNode{node(dev.Uverbs)}},
		})
	}
	if len(spec.Devices) == 0 {
		return nil, errors.New("the host has no supported RDMA device; `runsc rdma doctor` says why")
	}
	spec.Devices = append(spec.Devices, all)
	if host.CM != nil {
		spec.ContainerEdits.DeviceNodes = []*cdispec.DeviceNode{node(*host.CM)}
	}
	// The oldest version that fits is the one that most engines can read.
	var err error
	spec.Version, err = cdispec.MinimumRequiredVersion(spec)
	return spec, err
}

// writeCDISpec has the CDI library validate spec, and replace file with it atomically.
func writeCDISpec(spec *cdispec.Spec, file string) error {
	if ext := filepath.Ext(file); ext != ".yaml" && ext != ".json" {
		return fmt.Errorf("--output=%s must end in .yaml or .json, or no engine would read it", file)
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(filepath.Dir(file)), cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	if err := cache.WriteSpec(spec, filepath.Base(file)); err != nil {
		return fmt.Errorf("writing %s: %w", file, err)
	}
	return os.Chmod(file, 0o644)
}

// printCDISpec goes through a file, as the library validates only what it writes.
func printCDISpec(spec *cdispec.Spec, w io.Writer) error {
	dir, err := os.MkdirTemp("", "runsc-cdi")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := filepath.Join(dir, "spec.yaml")
	if err := writeCDISpec(spec, file); err != nil {
		return err
	}
	data, err := os.ReadFile(file)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}
