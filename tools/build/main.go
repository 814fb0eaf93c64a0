// Command build compiles runsc, its sidecars and the containerd shim against a
// patched copy of gVisor, and maintains the patches. It runs in the root of the
// repository.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
)

const usage = `Usage: go run ./tools/build [flags] [command]

With no command, build the binaries.

Commands:
  go ARGS...   Run the go command against the patched gVisor, with the build tag
  edit PATCH   Unpack gVisor, patched up to PATCH (such as 05-proc), for editing
  save PATCH   Write the edits back to runsc/patches/PATCH.patch

Flags:
`

// options are the settings of one build.
type options struct {
	outDir  string
	arch    string
	version string
	tags    string
	only    string
}

func main() {
	var opts options
	flag.StringVar(&opts.outDir, "o", "bin", "output `directory`")
	flag.StringVar(&opts.arch, "arch", runtime.GOARCH, "target architecture: amd64 or arm64")
	flag.StringVar(&opts.version, "version", defaultVersion, "version that the binaries report")
	flag.StringVar(&opts.tags, "tags", "", "extra build tags, separated by commas")
	flag.StringVar(&opts.only, "only", "", "build only these binaries, separated by commas; \""+coreGroup+"\" stands for those that a sandbox needs")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(opts, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "build:", err)
		os.Exit(1)
	}
}

func run(opts options, args []string) error {
	if _, err := os.Stat(patchDir); err != nil {
		return errors.New("run this in the root of the repository")
	}
	unlock, err := lockWorkDir()
	if err != nil {
		return err
	}
	defer unlock()
	upstream, err := downloadGVisor()
	if err != nil {
		return err
	}
	switch {
	case len(args) == 0:
		return build(upstream, opts)
	case len(args) >= 2 && args[0] == "go":
		if err := preparePatched(upstream); err != nil {
			return err
		}
		// What it runs may well call this tool again.
		unlock()
		return runCommand(goCommand(opts, args[1], args[2:]...))
	case len(args) == 2 && args[0] == "edit":
		return editPatch(upstream, args[1])
	case len(args) == 2 && args[0] == "save":
		return savePatch(args[1])
	default:
		return fmt.Errorf("unknown command %q; see -help", strings.Join(args, " "))
	}
}
