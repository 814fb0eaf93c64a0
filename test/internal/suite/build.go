// Package suite builds the end-to-end tests into a directory that runs without
// Go or a C compiler, in the lab or on a real host, and counts their results.
package suite

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// clientSources is where a test package keeps its C programs. Each NAME.c there,
// or directory NAME of C files, becomes the program clients/NAME.
const clientSources = "testdata/clients"

// Compiler returns a command that runs a C compiler.
type Compiler func(ctx context.Context, args ...string) *exec.Cmd

// Package is a Go package with tests under the build tag "lab".
type Package struct {
	ImportPath string
	Dir        string
}

// Binary is the name of the package's test program in a built suite.
func (p Package) Binary() string {
	return path.Join("tests", strings.ReplaceAll(p.ImportPath, "/", "_"))
}

// List returns the packages among patterns that have tests only the tag "lab" enables.
func List(ctx context.Context, patterns ...string) ([]Package, error) {
	list := func(tags string) ([]string, error) {
		const format = "{{.ImportPath}}\t{{.Dir}}\t{{.TestGoFiles}}{{.XTestGoFiles}}"
		cmd := exec.CommandContext(ctx, "go", append([]string{"list", "-e", "-find", "-tags=" + tags, "-f", format}, patterns...)...)
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cmd, err)
		}
		return strings.Split(strings.TrimSpace(string(out)), "\n"), nil
	}
	plain, err := list("")
	if err != nil {
		return nil, err
	}
	tagged, err := list("lab")
	if err != nil {
		return nil, err
	}
	unchanged := make(map[string]bool)
	for _, line := range plain {
		unchanged[line] = true
	}
	var packages []Package
	for _, line := range tagged {
		if fields := strings.Split(line, "\t"); !unchanged[line] && len(fields) == 3 && fields[2] != "[][]" {
			packages = append(packages, Package{ImportPath: fields[0], Dir: fields[1]})
		}
	}
	if len(packages) == 0 {
		return nil, fmt.Errorf("no tests with the build tag \"lab\" in %s", strings.Join(patterns, " "))
	}
	return packages, nil
}

// Build writes the package's test program and its C clients under out.
func (p Package) Build(ctx context.Context, out string, cc Compiler) error {
	cmd := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-trimpath", "-ldflags=-s", "-tags=lab",
		"-o", filepath.Join(out, p.Binary()), p.ImportPath)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s: %w\n%s", p.ImportPath, err, output)
	}
	return BuildClients(ctx, p.Dir, out, cc)
}

// BuildClients compiles the C clients of the package in dir into out/clients.
func BuildClients(ctx context.Context, dir, out string, cc Compiler) error {
	out = filepath.Join(out, "clients")
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	dir = filepath.Join(dir, clientSources)
	entries, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	for _, entry := range entries {
		name, isC := strings.CutSuffix(entry.Name(), ".c")
		sources := []string{filepath.Join(dir, entry.Name())}
		if !isC {
			if sources, _ = filepath.Glob(filepath.Join(dir, name, "*.c")); len(sources) == 0 {
				continue
			}
		}
		args := append([]string{"-O1", "-Wall", "-Werror=incompatible-pointer-types", "-Wno-psabi", "-pthread", "-I", dir, "-o", filepath.Join(out, name)}, sources...)
		cmd := cc(ctx, append(args, "-Wl,--as-needed", "-lrdmacm", "-libverbs")...)
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("compiling the client %s: %w", name, err)
		}
	}
	return nil
}
