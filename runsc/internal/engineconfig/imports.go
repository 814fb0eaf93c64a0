package engineconfig

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// criPlugins names the plugin that holds the runtimes, by the file's version.
var criPlugins = map[int64]string{
	1: "cri",
	2: "io.containerd.grpc.v1.cri",
	3: "io.containerd.cri.v1.runtime",
	4: "io.containerd.cri.v1.runtime",
}

// containerdFile is one of the files that containerd merges.
type containerdFile struct {
	*tomlFile
	version int64
}

func (f *containerdFile) plugin() []string { return []string{"plugins", criPlugins[f.version]} }

func (f *containerdFile) runtimes() []string { return append(f.plugin(), "containerd", "runtimes") }

func (f *containerdFile) entry(name string, keys ...string) []string {
	return slices.Concat(f.runtimes(), []string{name}, keys)
}

// containerdTables are all that containerd has at the top of a file.
var containerdTables = []string{"grpc", "ttrpc", "debug", "metrics", "plugins", "cgroup", "proxy_plugins", "timeouts", "stream_processors"}

// readContainerd returns the files that take effect together with the one at path, and that one.
// It may be a drop-in, and need not exist yet.
func readContainerd(path string) (files []*containerdFile, named *containerdFile, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, nil, err
	}
	if strings.HasSuffix(path, ".tmpl") {
		return nil, nil, fmt.Errorf("%s is a template, not TOML; pass --config=%s to see what to put in it", path, filepath.Join(filepath.Dir(path), "config.toml"))
	}
	above := filepath.Dir(filepath.Dir(path))
	for _, root := range []string{filepath.Join(above, "config.toml"), filepath.Join(above, "containerd.toml"), FindContainerd("/"), path} {
		files, err = readImports(root, path)
		if i := slices.IndexFunc(files, func(f *containerdFile) bool { return f.Path == path }); i >= 0 {
			return files, files[i], err
		}
	}
	return nil, nil, err
}

// readImports returns a file and all that it imports, in the order in which containerd merges them:
// breadth first, and the last wins. It takes the file at planned to exist.
func readImports(root, planned string) (files []*containerdFile, err error) {
	for pending := []string{root}; len(pending) > 0; pending = pending[1:] {
		if slices.ContainsFunc(files, func(f *containerdFile) bool { return f.Path == pending[0] }) {
			continue
		}
		f, err := readTOML(pending[0])
		if err == nil {
			err = f.checkTables("containerd", containerdTables)
		}
		if err != nil {
			return files, err
		}
		file := &containerdFile{tomlFile: f}
		if file.version, err = versionOf(f, files); err != nil {
			return files, err
		}
		files = append(files, file)
		for _, pattern := range file.imports() {
			matches, err := filepath.Glob(pattern)
			if fits, _ := filepath.Match(pattern, planned); fits && !slices.Contains(matches, planned) {
				matches = slices.Sorted(slices.Values(append(matches, planned)))
			}
			if err != nil || matches == nil && !strings.Contains(pattern, "*") {
				return files, f.errorf(f.line("imports"), "containerd will not start: %s is imported, and is missing or not a valid pattern", pattern)
			}
			pending = append(pending, matches...)
		}
	}
	return files, nil
}

// imports returns absolute patterns.
func (f *containerdFile) imports() (patterns []string) {
	list, _ := f.get("imports").([]any)
	if own := "containerd.d/*.toml"; strings.Contains(f.text, "k0s_managed") && !strings.Contains(f.text, own) {
		// k0s merges these into a file that it imports.
		list = []any{own}
	}
	for _, item := range list {
		if pattern := fmt.Sprint(item); filepath.IsAbs(pattern) {
			patterns = append(patterns, filepath.Clean(pattern))
		} else {
			patterns = append(patterns, filepath.Join(filepath.Dir(f.Path), pattern))
		}
	}
	return patterns
}

func versionOf(f *tomlFile, before []*containerdFile) (int64, error) {
	given := f.get("version")
	switch version, _ := given.(int64); {
	case criPlugins[version] != "":
		return version, nil
	case given != nil:
		return 0, f.errorf(f.line("version"), "version must be a number from 1 to 4, not %s", literal(given))
	case len(before) > 0:
		return before[0].version, nil
	case len(f.values) == 0:
		// containerd 1.7 and 2.x both read this.
		return 2, nil
	}
	return 1, nil
}
