package cmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/subcommands"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/engineconfig"
)

func init() { register(new(configure)) }

// configure is `runsc rdma configure`.
type configure struct {
	engine, path, name           string
	dryRun, remove, replaceFlags bool
	hostNetwork, hugePages       bool
}

// Name implements subcommands.Command.Name.
func (*configure) Name() string { return "configure" }

// Synopsis implements subcommands.Command.Synopsis.
func (*configure) Synopsis() string { return "add this runsc, with RDMA on, to a container engine" }

// Usage implements subcommands.Command.Usage.
func (*configure) Usage() string {
	return `Usage: runsc rdma configure --runtime=containerd|docker|podman|crio [flags] [-- RUNSC-FLAG...]

Adds two runtimes to the engine's configuration, or brings them up to date:
runsc-rdma, and runsc-rdma-host for containers that ask for the host's network.
It writes nothing if that would change another setting. Flags after -- are set
for both, beside --rdmaproxy. With k3s, RKE2 or k0s it writes a drop-in, or says
where the entries must go.

Examples:
  sudo runsc rdma configure --runtime=containerd
  runsc rdma configure --runtime=docker --dry-run -- --rdmaproxy-pin-limit=50%

Flags:
`
}

// SetFlags implements subcommands.Command.SetFlags.
func (c *configure) SetFlags(f *flag.FlagSet) {
	f.StringVar(&c.engine, "runtime", "", "the engine to configure: containerd, docker, podman or crio")
	f.StringVar(&c.path, "config", "", "its configuration `file`, if not the usual one")
	f.StringVar(&c.name, "name", "runsc-rdma", "name of the runtime, as in docker run --runtime or a RuntimeClass's handler")
	f.BoolVar(&c.hostNetwork, "host-network", true, "also add NAME-host, whose sandboxes use the host's network stack")
	f.BoolVar(&c.hugePages, "huge-pages", false, "have the host give sandboxes transparent huge pages, now and after each boot")
	f.BoolVar(&c.remove, "remove", false, "take the runtimes out again or, with --huge-pages, that setting")
	f.BoolVar(&c.replaceFlags, "replace-flags", false, "drop the runsc flags that the runtime has and that are not given now")
	f.BoolVar(&c.dryRun, "dry-run", false, "print the files that would change, and write nothing")
}

// Execute implements subcommands.Command.Execute.
func (c *configure) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	runsc, err := os.Executable()
	if err == nil {
		err = c.run(runsc, f.Args(), os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "runsc rdma configure:", err)
		*args[1].(*unix.WaitStatus) = 1 << 8
	}
	return subcommands.ExitSuccess
}

func (c *configure) run(runsc string, runscFlags []string, stdout, stderr io.Writer) error {
	if c.engine != "" || !c.hugePages {
		if err := c.configureEngine(runsc, runscFlags, stdout, stderr); err != nil || !c.hugePages {
			return err
		}
	}
	file, err := engineconfig.HugePages("/")
	if err != nil {
		return err
	}
	file.Delete = c.remove
	for _, setting := range engineconfig.HugePageSettings {
		if !c.dryRun && !c.remove {
			err = errors.Join(err, os.WriteFile(setting[0], []byte(setting[1]), 0))
		}
	}
	if err != nil {
		return fmt.Errorf("turning on transparent huge pages, which needs root and a kernel that has them: %w", err)
	}
	return c.apply(file, stdout, stderr)
}

func (c *configure) configureEngine(runsc string, runscFlags []string, stdout, stderr io.Writer) error {
	i := slices.IndexFunc(engineconfig.Engines, func(e engineconfig.Engine) bool { return e.Name == strings.ReplaceAll(c.engine, "-", "") })
	if i < 0 {
		return errors.New("choose the engine with --runtime=containerd, docker, podman or crio")
	}
	engine := engineconfig.Engines[i]
	path := cmp.Or(c.path, engine.Find("/"))
	plan, err := c.plan(engine, path, runsc, runscFlags)
	if err != nil {
		return fmt.Errorf("%w (nothing was changed)", err)
	}
	for _, warning := range plan.Warnings {
		fmt.Fprintln(stderr, "Warning:", warning)
	}
	for _, file := range plan.Files {
		if err := c.apply(file, stdout, stderr); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("writing %s: %w; run this with sudo", file.Path, err)
		} else if err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
	}
	switch {
	case !plan.Changed() && c.remove:
		fmt.Fprintf(stderr, "%s has no runtime %s; nothing to change.\n", c.engine, c.name)
	case !plan.Changed():
		fmt.Fprintf(stderr, "%s already has the runtime %s; nothing to change.\n", c.engine, c.name)
	case c.dryRun || engine.Service == "":
	case c.remove:
		fmt.Fprintf(stderr, "To unload the runtime %s: sudo systemctl restart %s\n", c.name, service(engine, path))
	default:
		fmt.Fprintf(stderr, "To load the runtime %s: sudo systemctl restart %s\n", c.name, service(engine, path))
	}
	return nil
}

func (c *configure) apply(file *engineconfig.File, stdout, stderr io.Writer) error {
	switch {
	case !file.Changed():
	case c.dryRun && file.Delete:
		fmt.Fprintln(stderr, "Would remove", file.Path)
	case c.dryRun:
		fmt.Fprintf(stderr, "Would write %s:\n", file.Path)
		fmt.Fprint(stdout, file.Contents())
	default:
		if err := file.Write(); err != nil {
			return err
		}
		fmt.Fprintln(stderr, map[bool]string{false: "Wrote", true: "Removed"}[file.Delete], file.Path)
	}
	return nil
}

// service names what must restart.
func service(engine engineconfig.Engine, path string) string {
	switch {
	case strings.Contains(path, "/rancher/k3s/"):
		return "k3s (or k3s-agent)"
	case strings.Contains(path, "/rancher/rke2/"):
		return "rke2-server (or rke2-agent)"
	case strings.Contains(path, "/k0s/"):
		return "k0sworker (or k0scontroller)"
	}
	return engine.Service
}

func (c *configure) plan(engine engineconfig.Engine, path, runsc string, runscFlags []string) (*engineconfig.Plan, error) {
	if c.remove && len(runscFlags) > 0 {
		return nil, errors.New("--remove takes out the whole runtime; to drop some of its flags, give the others with --replace-flags")
	}
	if c.remove {
		return engine.Remove(path, c.name, engineconfig.HostName(c.name))
	}
	flags, err := parseRunscFlags(append([]string{"--rdmaproxy"}, runscFlags...))
	if err != nil {
		return nil, err
	}
	runtime := engineconfig.Runtime{
		Name: c.name, Runsc: runsc, Shim: filepath.Join(filepath.Dir(runsc), "containerd-shim-runsc-v1"),
		Flags: flags, OnlyTheseFlags: c.replaceFlags, HostNetwork: c.hostNetwork,
	}
	if _, err := os.Stat(runtime.Shim); err != nil && engine.NeedsShim {
		return nil, fmt.Errorf("%s needs the shim beside runsc, where `make install` puts it: %w", c.engine, err)
	}
	twin := engineconfig.HostName(c.name)
	if existing, _ := engine.Read(path); !c.hostNetwork && slices.ContainsFunc(existing, func(r engineconfig.Runtime) bool { return r.Name == twin }) {
		return nil, fmt.Errorf("%s exists, and would keep its old flags; take it out first with --remove --name=%[1]s", twin)
	}
	return engine.Add(path, runtime)
}
