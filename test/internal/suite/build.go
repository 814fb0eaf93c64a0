// Package suite builds the end-to-end tests into a directory that runs without
// Go or a C compiler, in the lab or on a real host, and counts their results.
package suite

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// clientSources is where a test package keeps its C programs. Each NAME.c there,
// or directory NAME of C files, becomes the program clients/NAME.
const clientSources = "testdata/clients"

// sharedClients, in the checkout, is like clientSources for all packages.
const sharedClients = "test/clients"

var librariesLine = regexp.MustCompile(`(?m)^// Libraries: (.*)$`)

// moreLibraries returns what a client asks for in a line "// Libraries: -lNAME".
func moreLibraries(source string) []string {
	text, _ := os.ReadFile(source)
	if match := librariesLine.FindSubmatch(text); match != nil {
		return strings.Fields(string(match[1]))
	}
	return nil
}

// Compiler returns a command that runs a C compiler.
type Compiler func(ctx context.Context, args ...string) *exec.Cmd

// Package is a Go package with tests under the build tag "lab".
type Package struct {
	ImportPath string
	// Dir is its directory, and Module that of the checkout.
	Dir, Module string
}

// Binary is the name of the package's test program in a built suite.
func (p Package) Binary() string {
	return path.Join("tests", strings.ReplaceAll(p.ImportPath, "/", "_"))
}

// List returns the packages among patterns that have tests only the tag "lab" enables.
func List(ctx context.Context, patterns ...string) ([]Package, error) {
	list := func(tags string) ([]string, error) {
		const format = "{{.ImportPath}}\t{{.Dir}}\t{{.Module.Dir}}\t{{.TestGoFiles}}{{.XTestGoFiles}}"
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
		if fields := strings.Split(line, "\t"); !unchanged[line] && len(fields) == 4 && fields[3] != "[][]" {
			packages = append(packages, Package{ImportPath: fields[0], Dir: fields[1], Module: fields[2]})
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
	return BuildClients(ctx, p.Module, p.Dir, out, cc)
}

// BuildClients compiles into out/clients the C clients of the package in dir, and the
// shared ones unless they are there.
func BuildClients(ctx context.Context, module, dir, out string, cc Compiler) error {
	out = filepath.Join(out, "clients")
	shared := filepath.Join(module, sharedClients)
	if _, err := os.Stat(filepath.Join(out, "peer")); err != nil {
		if err := cmp.Or(os.MkdirAll(out, 0o755), compile(ctx, shared, shared, out, cc)); err != nil {
			return err
		}
	}
	return compile(ctx, filepath.Join(dir, clientSources), shared, out, cc)
}

func compile(ctx context.Context, dir, include, out string, cc Compiler) error {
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
		args := append([]string{"-O1", "-Wall", "-Werror=incompatible-pointer-types", "-Wno-psabi", "-pthread", "-I", dir, "-I", include, "-o", filepath.Join(out, name)}, sources...)
		cmd := cc(ctx, slices.Concat(args, []string{"-Wl,--as-needed", "-lrdmacm", "-libverbs"}, moreLibraries(sources[0]))...)
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("compiling the client %s: %w", name, err)
		}
	}
	return nil
}
