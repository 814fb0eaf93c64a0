package engineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// ContainerdConfig is where containerd looks for its configuration.
const ContainerdConfig = "/etc/containerd/config.toml"

const (
	shimType = "io.containerd.runsc.v1"
	runcType = "io.containerd.runc.v2"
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
	if err := r.validate(); err != nil {
		return nil, err
	}
	files, err := readContainerd(path)
	if err != nil {
		return nil, err
	}
	root := files[0]
	home := root
	if isGenerated(root.Path) {
		if home, err = dropInFor(files, r.Name); err != nil {
			return nil, err
		}
	}
	if len(home.values) == 0 {
		if err := home.set([]string{"version"}, home.version); err != nil {
			return nil, err
		}
	}
	shimPath, err := home.shimPath(r.Name)
	if err != nil {
		return nil, err
	}
	shim, err := shimConfig(shimPath, r)
	if err != nil {
		return nil, err
	}
	others, err := hiders(files, home, r.Name, shimPath)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Files: []*File{shim}, Unmet: criIsDisabled(files)}
	for _, f := range append([]*containerdFile{home}, others...) {
		if err := f.add(r, shimPath); err != nil {
			return nil, err
		}
		plan.Files = append(plan.Files, f.File)
		if f != home && f.Changed() {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is imported and would hide the runtime, so it gets the entry too; "+
				"run this again if another tool writes that file anew", f.Path))
		}
	}
	return plan, nil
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

// defaultShimPath is beside the file, unless it would be taken for a drop-in there.
func (f *containerdFile) defaultShimPath(name string) string {
	dir := filepath.Dir(f.Path)
	if strings.HasSuffix(dir, ".d") {
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, name+".toml")
}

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

func (f *containerdFile) add(r Runtime, shimPath string) error {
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
		settings = append(settings, setting{cdi, true})
	}
	settings = append(settings, setting{key("runtime_type"), shimType}, setting{key("runtime_path"), r.Shim})
	// Not all of dev.gvisor.*, with which a pod's author could choose the sandbox's cgroup.
	for _, name := range []string{"pod_annotations", "container_annotations"} {
		if f.get(key(name)...) == nil {
			settings = append(settings, setting{key(name), []string{"dev.gvisor.rdmaproxy.*"}})
		}
	}
	return f.setAll(append(settings, setting{key("options", "TypeUrl"), shimType + ".options"}, setting{key("options", "ConfigPath"), shimPath}))
}

func shimConfig(path string, r Runtime) (*File, error) {
	f, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	if r.OnlyTheseFlags {
		flags, _ := f.get("runsc_config").(map[string]any)
		for name := range flags {
			if !slices.ContainsFunc(r.Flags, func(flag Flag) bool { return flag.Name == name }) {
				err = cmp.Or(err, f.remove([]string{"runsc_config", name}))
			}
		}
	}
	settings := []setting{{[]string{"binary_name"}, r.Runsc}}
	for _, flag := range r.Flags {
		settings = append(settings, setting{[]string{"runsc_config", flag.Name}, flag.Value})
	}
	return f.File, cmp.Or(err, f.setAll(settings))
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
func RemoveFromContainerd(path, name string) (*Plan, error) {
	if err := (Runtime{Name: name}).validate(); err != nil {
		return nil, err
	}
	files, err := readContainerd(path)
	if err != nil {
		return nil, err
	}
	var plan Plan
	var shims []string
	for _, f := range files {
		if key := append(f.plugin(), "containerd", "default_runtime_name"); f.get(key...) == name {
			return nil, f.errorf(f.line(key...), "%s is the default runtime; choose another first", name)
		}
		if f.get(f.entry(name)...) == nil {
			continue
		}
		if isGenerated(f.Path) {
			return nil, f.errorf(f.line(f.entry(name)...), "this file is written anew at each start; take %s out of its template", name)
		}
		if shim := f.defaultShimPath(name); f.get(f.entry(name, "options", "ConfigPath")...) == shim {
			shims = append(shims, shim)
		}
		if err := f.take(name); err != nil {
			return nil, err
		}
		plan.Files = append(plan.Files, f.File)
	}
	for _, path := range slices.Compact(shims) {
		shim, err := readFile(path)
		if err != nil {
			return nil, err
		}
		shim.Delete = true
		plan.Files = append(plan.Files, shim)
	}
	return &plan, nil
}

func (f *containerdFile) take(name string) error {
	if err := cmp.Or(f.checkType(name), f.remove(f.entry(name))); err != nil {
		return err
	}
	f.Delete = filepath.Base(f.Path) == dropInName(name) && len(f.values) == 1
	// This is what add writes, and what containerd has if no runtime is named.
	if f.version < 3 && reflect.DeepEqual(f.get(f.runtimes()...), map[string]any{"runc": map[string]any{"runtime_type": runcType}}) {
		return f.remove(f.entry("runc"))
	}
	return nil
}
