package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const (
	defaultVersion = "0.1.0"
	hooksTag       = "rdmahooks"
	sidecarDir     = "gvisor-bin"
	coreGroup      = "core"
)

// binary is one file of the product.
type binary struct {
	// path is relative to the output directory.
	path string
	// Exactly one of goPackage and cSource, a path in gVisor, is set.
	goPackage string
	cSource   string
	// core is true if a plain sandbox uses the binary.
	core bool
}

func binaries() []binary {
	return []binary{
		{path: "runsc", goPackage: "./runsc", core: true},
		{path: sidecarDir + "/gvisor_sentry", goPackage: "./runsc/sentry", core: true},
		{path: sidecarDir + "/gvisor-sentry-prewarmer", cSource: "runsc/prewarmer/prewarmer.c", core: true},
		{path: sidecarDir + "/gvisor-proc-umounter", cSource: "runsc/procumounter/procumounter.c", core: true},
		{path: sidecarDir + "/runsc-fd-parking", cSource: "runsc/fdparking/fdparking.c", core: true},
		{path: sidecarDir + "/runsc-metric-server", goPackage: "./runsc/metricserver"},
		{path: sidecarDir + "/runsc-netgofer", goPackage: gvisorModule + "/runsc/cmd/netgofer"},
		{path: sidecarDir + "/checkpointgofer", goPackage: gvisorModule + "/runsc/checkpointgofer"},
		{path: "containerd-shim-runsc-v1", goPackage: "./runsc/shim"},
	}
}

// selectBinaries returns the binaries that opts.only names.
func selectBinaries(opts options) ([]binary, error) {
	all := binaries()
	if opts.only == "" {
		return all, nil
	}
	names := strings.Split(opts.only, ",")
	known := []string{coreGroup}
	var selected []binary
	for _, b := range all {
		name := filepath.Base(b.path)
		known = append(known, name)
		if slices.Contains(names, name) || b.core && slices.Contains(names, coreGroup) {
			selected = append(selected, b)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("-only: no binary %q; choose from %s", name, strings.Join(known, ", "))
		}
	}
	return selected, nil
}

func build(upstream module, opts options) error {
	if _, ok := crossCompilers[opts.arch]; !ok {
		return fmt.Errorf("-arch: gVisor runs on amd64 and arm64, not on %q", opts.arch)
	}
	selected, err := selectBinaries(opts)
	if err != nil {
		return err
	}
	if err := preparePatched(upstream); err != nil {
		return err
	}
	if err := checkNoUpstreamProxy(opts, selected); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(opts.outDir, sidecarDir), 0o755); err != nil {
		return err
	}
	ldflags := "-ldflags=-w -X " + gvisorModule + "/runsc/version.version=" + versionString(opts.version, upstream.Version)
	for _, b := range selected {
		out := filepath.Join(opts.outDir, b.path)
		fmt.Fprintln(os.Stderr, "building", out)
		if b.goPackage != "" {
			err = runCommand(goCommand(opts, "build", "-buildvcs=false", ldflags, "-o", out, b.goPackage))
		} else {
			err = compileC(opts.arch, filepath.Join(patchedDir, b.cSource), out)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// versionString names both versions. It must not look like an upstream release,
// for which `runsc install` would fetch sidecars.
func versionString(ours, gvisor string) string {
	return "rdmaproxy-" + ours + "+gvisor-" + strings.TrimPrefix(gvisor, "v0.0.0-")
}

// goCommand returns `go verb args...`, set to use the patched gVisor.
func goCommand(opts options, verb string, args ...string) *exec.Cmd {
	tags := strings.TrimSuffix(hooksTag+","+opts.tags, ",")
	cmd := exec.Command("go", append([]string{verb, "-modfile=" + patchedModFile, "-trimpath", "-tags=" + tags}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+opts.arch, "GOWORK=off")
	return cmd
}

// checkNoUpstreamProxy fails if a binary would link gVisor's own RDMA proxy.
func checkNoUpstreamProxy(opts options, selected []binary) error {
	args := []string{"-deps", "-buildvcs=false"}
	for _, b := range selected {
		if b.goPackage != "" {
			args = append(args, b.goPackage)
		}
	}
	if len(args) == 2 {
		return nil
	}
	deps, err := commandOutput(goCommand(opts, "list", args...))
	if err != nil {
		return err
	}
	for dep := range strings.FieldsSeq(string(deps)) {
		if strings.HasPrefix(dep, gvisorModule+"/pkg/sentry/devices/rdmaproxy") || dep == gvisorModule+"/pkg/sentry/socket/netlink/rdma" {
			return fmt.Errorf("%s, part of upstream's proxy, is linked in; a patch must drop its import", dep)
		}
	}
	return nil
}

// crossCompilers names Debian's C compiler for each architecture.
var crossCompilers = map[string]string{
	"amd64": "x86_64-linux-gnu-gcc",
	"arm64": "aarch64-linux-gnu-gcc",
}

// compileC builds one of gVisor's freestanding helpers.
func compileC(arch, source, out string) error {
	cc := os.Getenv("CC_" + arch)
	if cc == "" {
		cc = "gcc"
		if arch != runtime.GOARCH {
			cc = crossCompilers[arch]
		}
	}
	if _, err := exec.LookPath(cc); err != nil {
		return fmt.Errorf("no C compiler for %s: install %s, or name another in CC_%s", arch, cc, arch)
	}
	return runCommand(exec.Command(cc,
		"-Os", "-ffreestanding", "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables",
		"-fno-pie", "-no-pie", "-static", "-nostdlib", "-nostartfiles",
		"-Wl,--build-id=none,--gc-sections,-s,-n", "-o", out, source))
}

func runCommand(cmd *exec.Cmd) error {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(cmd.Args, " "), err)
	}
	return nil
}

func commandOutput(cmd *exec.Cmd) ([]byte, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s: %w", strings.Join(cmd.Args, " "), err)
	}
	return out, nil
}
