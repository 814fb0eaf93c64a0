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
	"gvisor.dev/gvisor/runsc/config"

	proxyconfig "github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/engineconfig"
)

func init() { register(new(configure)) }

// configure is `runsc rdma configure`.
type configure struct {
	engine, path, name           string
	dryRun, remove, replaceFlags bool
}

// Name implements subcommands.Command.Name.
func (*configure) Name() string { return "configure" }

// Synopsis implements subcommands.Command.Synopsis.
func (*configure) Synopsis() string { return "add this runsc, with RDMA on, to containerd or Docker" }

// Usage implements subcommands.Command.Usage.
func (*configure) Usage() string {
	return `Usage: runsc rdma configure --runtime=containerd|docker [flags] [-- RUNSC-FLAG...]

Adds a runtime to the engine's configuration, or brings it up to date. Other
settings and comments stay as they are. Flags after -- are set for the runtime,
beside --rdmaproxy. With k3s or RKE2 it writes a drop-in, or says where the
entry must go.

Examples:
  sudo runsc rdma configure --runtime=containerd
  runsc rdma configure --runtime=docker --dry-run -- --network=host

Flags:
`
}

// SetFlags implements subcommands.Command.SetFlags.
func (c *configure) SetFlags(f *flag.FlagSet) {
	f.StringVar(&c.engine, "runtime", "", "the engine to configure: containerd or docker")
	f.StringVar(&c.path, "config", "", "its configuration `file` (default "+engineconfig.ContainerdConfig+" or "+engineconfig.DockerConfig+")")
	f.StringVar(&c.name, "name", "runsc-rdma", "name of the runtime, as in docker run --runtime or a RuntimeClass's handler")
	f.BoolVar(&c.remove, "remove", false, "take the runtime out again")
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
	plan, err := c.plan(runsc, runscFlags)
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
	case plan.Unmet != nil:
		fmt.Fprintf(stderr, "Warning: %s will not have the runtime %s yet: %v, and restart it.\n", c.engine, c.name, plan.Unmet)
	case !plan.Changed() && c.remove:
		fmt.Fprintf(stderr, "%s has no runtime %s; nothing to change.\n", c.engine, c.name)
	case !plan.Changed():
		fmt.Fprintf(stderr, "%s already has the runtime %s; nothing to change.\n", c.engine, c.name)
	case c.dryRun:
	case c.remove:
		fmt.Fprintf(stderr, "To unload the runtime %s: sudo systemctl restart %s\n", c.name, c.service())
	default:
		fmt.Fprintf(stderr, "To load the runtime %s: sudo systemctl restart %s\n", c.name, c.service())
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

func (c *configure) file() string {
	if c.engine == "docker" {
		return cmp.Or(c.path, engineconfig.DockerConfig)
	}
	return cmp.Or(c.path, engineconfig.FindContainerd("/"))
}

// service names what must restart.
func (c *configure) service() string {
	switch {
	case strings.Contains(c.file(), "/rancher/k3s/"):
		return "k3s (or k3s-agent)"
	case strings.Contains(c.file(), "/rancher/rke2/"):
		return "rke2-server (or rke2-agent)"
	}
	return c.engine
}

func (c *configure) plan(runsc string, runscFlags []string) (*engineconfig.Plan, error) {
	flags, err := parseRunscFlags(append([]string{"--rdmaproxy"}, runscFlags...))
	if err != nil {
		return nil, err
	}
	runtime := engineconfig.Runtime{
		Name: c.name, Runsc: runsc, Shim: filepath.Join(filepath.Dir(runsc), "containerd-shim-runsc-v1"),
		Flags: flags, OnlyTheseFlags: c.replaceFlags,
	}
	switch {
	case c.remove && len(runscFlags) > 0:
		return nil, errors.New("--remove takes out the whole runtime; to drop some of its flags, give the others with --replace-flags")
	case c.engine == "docker" && c.remove:
		return engineconfig.RemoveFromDocker(c.file(), c.name)
	case c.engine == "docker":
		return engineconfig.Docker(c.file(), runtime)
	case c.engine == "containerd" && c.remove:
		return engineconfig.RemoveFromContainerd(c.file(), c.name)
	case c.engine == "containerd":
		if _, err := os.Stat(runtime.Shim); err != nil {
			return nil, fmt.Errorf("containerd needs the shim beside runsc, where `make install` puts it: %w", err)
		}
		return engineconfig.Containerd(c.file(), runtime)
	}
	return nil, errors.New("choose the engine with --runtime=containerd or --runtime=docker")
}

// recordedValue remembers a flag's value as it was typed.
type recordedValue struct {
	flag.Value
	text string
}

func (v *recordedValue) Set(text string) error {
	v.text = text
	return v.Value.Set(text)
}

func (v *recordedValue) IsBoolFlag() bool {
	b, ok := v.Value.(interface{ IsBoolFlag() bool })
	return ok && b.IsBoolFlag()
}

// parseRunscFlags catches a mistake now, and not when a container starts.
func parseRunscFlags(args []string) ([]engineconfig.Flag, error) {
	known := flag.NewFlagSet("runsc", flag.ContinueOnError)
	config.RegisterFlags(known)
	recorder := flag.NewFlagSet("runsc", flag.ContinueOnError)
	recorder.SetOutput(io.Discard)
	recorder.Usage = func() {}
	known.VisitAll(func(f *flag.Flag) { recorder.Var(&recordedValue{Value: f.Value}, f.Name, "") })
	if err := recorder.Parse(args); err != nil {
		return nil, fmt.Errorf("in the flags for runsc: %w; see `runsc flags`", err)
	}
	if recorder.NArg() > 0 {
		return nil, fmt.Errorf("%q is not a flag; runsc's flags go after --, as in `-- --network=host`", strings.Join(recorder.Args(), " "))
	}
	if _, err := config.NewFromFlags(known); err != nil {
		return nil, fmt.Errorf("in the flags for runsc: %w", err)
	}
	var flags []engineconfig.Flag
	recorder.Visit(func(f *flag.Flag) {
		flags = append(flags, engineconfig.Flag{Name: f.Name, Value: f.Value.(*recordedValue).text})
	})
	return flags, checkProxyFlags(flags)
}

// checkProxyFlags parses the values that are plain strings to gVisor.
func checkProxyFlags(flags []engineconfig.Flag) error {
	proxy := proxyconfig.Flags{Devices: "all", Given: func(name string) bool {
		return slices.ContainsFunc(flags, func(f engineconfig.Flag) bool { return f.Name == name })
	}}
	for _, f := range flags {
		if name, ok := strings.CutPrefix(f.Name, "rdmaproxy-"); ok && proxy.Text(name) != nil {
			*proxy.Text(name) = f.Value
		}
	}
	_, err := proxy.Parse()
	return err
}
