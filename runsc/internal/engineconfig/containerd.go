package engineconfig

import (
	"fmt"
	"path/filepath"
	"slices"
)

// ContainerdConfig is where containerd looks for its configuration.
const ContainerdConfig = "/etc/containerd/config.toml"

const shimType = "io.containerd.runsc.v1"

// criPlugins names the plugin that holds the runtimes, by the file's version.
var criPlugins = map[int64]string{
	2: "io.containerd.grpc.v1.cri",
	3: "io.containerd.cri.v1.runtime",
}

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

// Containerd plans adding r to the config.toml at path. The shim reads runsc's
// flags from a second file, which goes beside it unless the entry names one.
func Containerd(path string, r Runtime) (*Plan, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	version, err := configVersion(f)
	if err != nil {
		return nil, err
	}
	runtimes := []string{"plugins", criPlugins[version], "containerd", "runtimes"}
	key := func(names ...string) []string { return slices.Concat(runtimes, []string{r.Name}, names) }
	if kind := f.get(key("runtime_type")...); kind != nil && kind != shimType {
		return nil, f.errorf(f.line(key("runtime_type")...), "%s is already a runtime of type %v; remove it, or pass --name", r.Name, kind)
	}
	shimPath, _ := f.get(key("options", "ConfigPath")...).(string)
	if shimPath == "" {
		shimPath = filepath.Join(filepath.Dir(path), r.Name+".toml")
	}
	if !filepath.IsAbs(shimPath) || shimPath == path {
		return nil, f.errorf(f.line(key("options", "ConfigPath")...), "the shim's settings need an absolute path of their own, not %s", shimPath)
	}

	var settings []setting
	if version == 2 && f.get(runtimes...) == nil {
		// containerd 1.7 forgets its default runtime once the file names any.
		settings = append(settings, setting{slices.Concat(runtimes, []string{"runc", "runtime_type"}), "io.containerd.runc.v2"})
	}
	settings = append(settings, setting{key("runtime_type"), shimType}, setting{key("runtime_path"), r.Shim})
	// Not all of dev.gvisor.*, with which a pod's author could choose the sandbox's cgroup.
	for _, name := range []string{"pod_annotations", "container_annotations"} {
		if f.get(key(name)...) == nil {
			settings = append(settings, setting{key(name), []string{"dev.gvisor.rdmaproxy.*"}})
		}
	}
	settings = append(settings, setting{key("options", "TypeUrl"), shimType + ".options"}, setting{key("options", "ConfigPath"), shimPath})
	if err := f.setAll(settings); err != nil {
		return nil, err
	}
	shim, err := shimConfig(shimPath, r)
	if err != nil {
		return nil, err
	}
	return &Plan{Files: []*File{shim, f.File}, Warnings: containerdWarnings(f)}, nil
}

// configVersion gives a file with no settings version 2, which containerd 1.7
// and 2.x both read.
func configVersion(f *tomlFile) (int64, error) {
	if len(f.values) == 0 {
		return 2, f.set([]string{"version"}, 2)
	}
	version, _ := f.get("version").(int64)
	switch {
	case criPlugins[version] != "":
		return version, nil
	case version == 1 || f.get("version") == nil:
		return 0, f.errorf(f.line("version"), "with no `version = 2` or `version = 3` this is containerd's version 1 format; "+
			"convert it with `containerd config migrate` (2.x), or start again from `containerd config default`")
	}
	return 0, f.errorf(f.line("version"), "version must be the number 2 or 3, not %s", literal(f.get("version")))
}

func shimConfig(path string, r Runtime) (*File, error) {
	f, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	settings := []setting{{[]string{"binary_name"}, r.Runsc}}
	for _, flag := range r.Flags {
		settings = append(settings, setting{[]string{"runsc_config", flag.Name}, flag.Value})
	}
	return f.File, f.setAll(settings)
}

func containerdWarnings(f *tomlFile) []string {
	var warnings []string
	disabled, _ := f.get("disabled_plugins").([]any)
	for _, plugin := range disabled {
		if plugin == "cri" || plugin == criPlugins[2] || plugin == criPlugins[3] {
			warnings = append(warnings, fmt.Sprintf("line %d disables %s, without which containerd ignores the runtime", f.line("disabled_plugins"), plugin))
		}
	}
	if imports, _ := f.get("imports").([]any); len(imports) > 0 {
		warnings = append(warnings, fmt.Sprintf("a file imported on line %d can override the runtime; check with `containerd config dump`", f.line("imports")))
	}
	return warnings
}
