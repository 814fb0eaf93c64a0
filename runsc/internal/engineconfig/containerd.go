package engineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

const containerdConfig = "/etc/containerd/config.toml"

const (
	shimType = "io.containerd.runsc.v1"
	runcType = "io.containerd.runc.v2"

	// cdiMark tells --remove that the setting is ours.
	cdiMark = " # for GPUs, by runsc rdma configure"
	cdiLine = `.*enable_cdi = true` + cdiMark + `\n`
)

type setting struct {
	path  []string
	value any
}

func (f *tomlFile) setAll(settings []setting) error {
	for _, s := range settings {
		if err := f.set(s.path, s.value); err != nil {
			return err
		}
	}
	return nil
}

// Containerd plans adding r to the config.toml at path, and to any imported file that
// would otherwise hide it. The shim reads runsc's flags from one more file.
func Containerd(path string, r Runtime) (*Plan, error) {
	files, home, err := readContainerd(path)
	if err == nil && home.isGenerated() {
		if path, err = dropInFor(home, r.Name); err == nil {
			files, home, err = readContainerd(path)
		}
	}
	if err = cmp.Or(validate(r.names()...), err, criIsDisabled(files)); err != nil {
		return nil, err
	}
	if len(home.values) == 0 {
		if err := home.set([]string{"version"}, home.version); err != nil {
			return nil, err
		}
	}
	var plan Plan
	var shim *File
	for _, entry := range r.entries() {
		shimPath, err := home.shimPath(entry.Name)
		if err != nil {
			return nil, err
		}
		if shim, err = shimConfig(shimPath, entry, shim); err != nil {
			return nil, err
		}
		others, err := hiders(files, home, entry.Name, shimPath)
		if err != nil {
			return nil, err
		}
		for _, f := range append(others, home) {
			if err := f.add(entry, r.Name, shimPath); err != nil {
				return nil, err
			}
		}
		plan.Files = append(plan.Files, shim)
	}
	for _, f := range files {
		if f.get(f.entry(r.Name)...) == nil || f != home && !f.edited() {
			continue
		}
		if err := f.checkNotGenerated(); err != nil {
			return nil, err
		}
		if plan.Files = append(plan.Files, f.File); f != home {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is imported and would hide the runtime, so it gets the entry too; "+
				"run this again if another tool writes that file anew", f.Path))
		}
	}
	return &plan, checkSoleChange(files, r.names())
}

// hiders returns the files after home that win over its entry. containerd 2 merges
// them key by key. Earlier ones take all of a plugin's settings from the last file
// that has any, and cannot read version 3.
func hiders(files []*containerdFile, home *containerdFile, name, shimPath string) (hiders []*containerdFile, err error) {
	var last *containerdFile
	for _, f := range files[slices.Index(files, home)+1:] {
		if f.get(f.plugin()...) != nil {
			last = f
		}
		if f.get(f.entry(name)...) == nil {
			continue
		}
		if theirs := f.get(f.entry(name, "options", "ConfigPath")...); theirs != nil && theirs != shimPath {
			return nil, f.errorf(f.line(f.entry(name)...), "this file is imported, and its own %s wins over any in %s; "+
				"remove it here, or pass --config=%s", name, home.Path, f.Path)
		}
		hiders = append(hiders, f)
	}
	if last != nil && files[0].version < 3 && !slices.Contains(hiders, last) {
		hiders = append(hiders, last)
	}
	for _, f := range files[1:] {
		if files[0].version == 1 && f.version > 1 {
			return nil, f.errorf(f.line("version"), "this file is newer than %s, which imports it and is of version 1; "+
				"convert that with `containerd config migrate` (2.x), or start again from `containerd config default`", files[0].Path)
		}
	}
	return hiders, nil
}

func (f *containerdFile) defaultShimPath(name string) string { return beside(f.Path, name+".toml") }

func (f *containerdFile) shimPath(name string) (string, error) {
	key := f.entry(name, "options", "ConfigPath")
	path, _ := f.get(key...).(string)
	if path = cmp.Or(path, f.defaultShimPath(name)); !filepath.IsAbs(path) || path == f.Path {
		return "", f.errorf(f.line(key...), "the shim's settings need an absolute path of their own, not %s", path)
	}
	return path, nil
}

func (f *containerdFile) checkType(name string) error {
	key := f.entry(name, "runtime_type")
	if kind := f.get(key...); kind != nil && kind != shimType {
		return f.errorf(f.line(key...), "%s is already a runtime of type %v; remove it, or pass --name", name, kind)
	}
	return nil
}

// add gives a new entry the annotations of the one named model.
func (f *containerdFile) add(r Runtime, model, shimPath string) error {
	if err := f.checkType(r.Name); err != nil {
		return err
	}
	key := func(names ...string) []string { return f.entry(r.Name, names...) }
	var settings []setting
	if f.version < 3 && f.get(f.runtimes()...) == nil {
		// containerd 1.7 forgets its default runtime once the file names any.
		settings = append(settings, setting{f.entry("runc", "runtime_type"), runcType})
	}
	if cdi := append(f.plugin(), "enable_cdi"); f.version < 3 && f.get(cdi...) == nil {
		// GPUs come that way, and only containerd 2 has it on by default.
		if err := f.set(cdi, true); err != nil {
			return err
		}
		f.text = strings.Replace(f.text, "enable_cdi = true\n", "enable_cdi = true"+cdiMark+"\n", 1)
		if err := f.parse(); err != nil {
			return err
		}
	}
	settings = append(settings, setting{key("runtime_type"), shimType}, setting{key("runtime_path"), r.Shim})
	// Not all of dev.gvisor.*, with which a pod's author could choose the sandbox's cgroup.
	for _, name := range []string{"pod_annotations", "container_annotations"} {
		if f.get(key(name)...) == nil {
			passed := []string{"dev.gvisor.rdmaproxy.*"}
			if theirs, ok := f.get(f.entry(model, name)...).([]any); ok {
				passed = passed[:0]
				for _, pattern := range theirs {
					passed = append(passed, fmt.Sprint(pattern))
				}
			}
			settings = append(settings, setting{key(name), passed})
		}
	}
	return f.setAll(append(settings, setting{key("options", "TypeUrl"), shimType + ".options"}, setting{key("options", "ConfigPath"), shimPath}))
}

func criIsDisabled(files []*containerdFile) error {
	for _, f := range files {
		disabled, _ := f.get("disabled_plugins").([]any)
		for _, plugin := range disabled {
			if name, _ := plugin.(string); slices.Contains(slices.Collect(maps.Values(criPlugins)), name) {
				return f.errorf(f.line("disabled_plugins"), "%s is disabled, and containerd has no runtimes without it; take it out of disabled_plugins", name)
			}
		}
	}
	return nil
}

// RemoveFromContainerd plans the undoing of Containerd.
func RemoveFromContainerd(path string, names ...string) (*Plan, error) {
	files, _, err := readContainerd(path)
	if err = cmp.Or(validate(names...), err); err != nil {
		return nil, err
	}
	var plan Plan
	var shims []string
	for _, f := range files {
		for _, name := range names {
			if key := append(f.plugin(), "containerd", "default_runtime_name"); f.get(key...) == name {
				return nil, f.errorf(f.line(key...), "%s is the default runtime; choose another first", name)
			}
			if f.get(f.entry(name)...) == nil {
				continue
			}
			if f.isGenerated() {
				return nil, f.errorf(f.line(f.entry(name)...), "this file is written anew at each start; take %s out of its template", name)
			}
			if shim := f.defaultShimPath(name); f.get(f.entry(name, "options", "ConfigPath")...) == shim && !slices.Contains(shims, shim) {
				shims = append(shims, shim)
			}
			if err := f.take(name); err != nil {
				return nil, err
			}
		}
		if f.edited() {
			f.Delete = f != files[0] && len(f.values) == 1 && f.get("version") != nil && !strings.Contains(f.text, "#")
			plan.Files = append(plan.Files, f.File)
		}
	}
	for _, path := range shims {
		shim, err := deletion(path)
		if err != nil {
			return nil, err
		}
		plan.Files = append(plan.Files, shim)
	}
	return &plan, nil
}

func (f *containerdFile) take(name string) error {
	if err := cmp.Or(f.checkType(name), f.remove(f.entry(name))); err != nil {
		return err
	}
	// This is what add writes, and what containerd has if no runtime is named.
	if f.version < 3 && reflect.DeepEqual(f.get(f.runtimes()...), map[string]any{"runc": map[string]any{"runtime_type": runcType}}) {
		if err := f.remove(f.entry("runc")); err != nil {
			return err
		}
	}
	if !strings.Contains(f.text, shimType) {
		// The header goes too, if the line was all that it had.
		header := `\n\[` + regexp.QuoteMeta(dotted(f.plugin())) + `\]\n`
		f.text = regexp.MustCompile(header+cdiLine+`(\n|\z)`).ReplaceAllString(f.text, "$1")
		f.text = regexp.MustCompile(`(?m)^`+cdiLine).ReplaceAllString(f.text, "")
	}
	return f.parse()
}

func readFromContainerd(path string) (runtimes []Runtime, err error) {
	files, _, err := readContainerd(path)
	if err != nil {
		return nil, err
	}
	merged := merge(files, files[0].version < 3, (*containerdFile).after)
	for _, version := range []int64{1, 2, 3} {
		f := containerdFile{&tomlFile{values: merged}, version}
		entries, _ := f.get(f.runtimes()...).(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			if f.get(f.entry(name, "runtime_type")...) != shimType {
				continue
			}
			shim, _ := f.get(f.entry(name, "runtime_path")...).(string)
			path, _ := f.get(f.entry(name, "options", "ConfigPath")...).(string)
			r, err := readShimConfig(name, shim, path)
			if err != nil {
				return nil, err
			}
			runtimes = append(runtimes, r)
		}
	}
	if len(runtimes) == 0 {
		return nil, nil
	}
	return runtimes, criIsDisabled(files)
}
