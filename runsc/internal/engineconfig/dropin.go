package engineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// A dropInEngine merges its TOML files key by key, so that a file of our own changes nothing else.
// Each runtime has one more file, for runsc's flags.
type dropInEngine struct {
	name string
	// tables are all that the engine has at the top of a file.
	tables              []string
	runtimes, preferred []string
	suffix              string
	// write returns the runtime's own file, and its entry. model is as for shimConfig.
	write func(path string, r Runtime, model *File) (*File, []setting, error)
	load  func(name string, entry any) (Runtime, error)
}

var crio = dropInEngine{
	name: "CRI-O", tables: []string{"crio"}, suffix: ".toml",
	runtimes: []string{"crio", "runtime", "runtimes"}, preferred: []string{"crio", "runtime", "default_runtime"},
	write: func(path string, r Runtime, model *File) (*File, []setting, error) {
		// Without grouping, each container of a pod would look for a sandbox of its own.
		f, err := shimConfig(path, r, model, setting{[]string{"grouping"}, true})
		return f, []setting{
			{[]string{r.Name, "runtime_path"}, r.Shim}, {[]string{r.Name, "runtime_type"}, "vm"},
			{[]string{r.Name, "runtime_config_path"}, path}, {[]string{r.Name, "runtime_root"}, "/run/runsc"},
		}, err
	},
	load: func(name string, entry any) (Runtime, error) {
		table, _ := entry.(map[string]any)
		shim, _ := table["runtime_path"].(string)
		path, _ := table["runtime_config_path"].(string)
		if !strings.Contains(shim, "runsc") {
			return Runtime{}, nil
		}
		return readShimConfig(name, shim, path)
	},
}

// Podman has a place for a runtime's flags only since 5.6, so they go into a script.
var podman = dropInEngine{
	name: "Podman", tables: []string{"containers", "engine", "network", "secrets", "configmaps", "machine", "farms", "podmansh"}, suffix: ".sh",
	runtimes: []string{"engine", "runtimes"}, preferred: []string{"engine", "runtime"},
	write: func(path string, r Runtime, model *File) (*File, []setting, error) {
		f, err := writeScript(path, r, model)
		return f, []setting{{[]string{r.Name}, []string{path}}}, err
	},
	load: func(name string, entry any) (Runtime, error) {
		paths, _ := entry.([]any)
		if len(paths) == 0 || !strings.HasSuffix(fmt.Sprint(paths[0]), name+".sh") {
			return Runtime{}, nil
		}
		f, err := readFile(fmt.Sprint(paths[0]))
		if err != nil {
			return Runtime{}, err
		}
		words, err := scriptWords(f)
		if len(words) == 0 {
			return Runtime{Name: name, Runsc: f.Path}, err
		}
		return Runtime{Name: name, Runsc: words[0], Flags: parseArgs(words[1:])}, err
	},
}

func (e dropInEngine) open(path string, names ...string) (*tomlFile, error) {
	path, err := filepath.Abs(path)
	if err = cmp.Or(validate(names...), err); err != nil {
		return nil, err
	}
	f, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	return f, cmp.Or(f.checkTables(e.name, e.tables), f.checkNotGenerated())
}

func (e dropInEngine) add(path string, r Runtime) (*Plan, error) {
	f, err := e.open(path, r.names()...)
	if err != nil {
		return nil, err
	}
	var plan Plan
	var own *File
	for _, entry := range r.entries() {
		if existing := f.get(append(slices.Clone(e.runtimes), entry.Name)...); existing != nil {
			if ours, err := e.load(entry.Name, existing); err == nil && ours.Name == "" {
				return nil, f.errorf(f.line(e.runtimes...), "%s is already a runtime of another kind; remove it, or pass --name", entry.Name)
			}
		}
		var settings []setting
		if own, settings, err = e.write(beside(f.Path, entry.Name+e.suffix), entry, own); err != nil {
			return nil, err
		}
		for _, s := range settings {
			if err := f.set(slices.Concat(e.runtimes, s.path), s.value); err != nil {
				return nil, err
			}
		}
		plan.Files = append(plan.Files, own)
	}
	plan.Files = append(plan.Files, f.File)
	return &plan, nil
}

func (e dropInEngine) remove(path string, names ...string) (*Plan, error) {
	f, err := e.open(path, names...)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Files: []*File{f.File}}
	for _, name := range names {
		key := append(slices.Clone(e.runtimes), name)
		if f.get(e.preferred...) == name {
			return nil, f.errorf(f.line(e.preferred...), "%s is the default runtime; choose another first", name)
		}
		if f.get(key...) == nil {
			continue
		}
		own, err := deletion(beside(f.Path, name+e.suffix))
		if err = cmp.Or(err, f.remove(key)); err != nil {
			return nil, err
		}
		plan.Files = append(plan.Files, own)
		f.Delete = len(flatten(f.values)) == 0 && !strings.Contains(f.text, "#")
	}
	return plan, nil
}

func (e dropInEngine) read(path string) (runtimes []Runtime, err error) {
	f, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	entries, _ := f.get(e.runtimes...).(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if r, err := e.load(name, entries[name]); err != nil {
			return nil, err
		} else if r.Name != "" {
			runtimes = append(runtimes, r)
		}
	}
	return runtimes, nil
}

// beside returns a path beside a file, or further up if it would be taken for a drop-in there.
func beside(path, name string) string {
	dir := filepath.Dir(path)
	if strings.HasSuffix(dir, ".d") {
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, name)
}

// checkTables refuses the file of another program.
func (f *tomlFile) checkTables(engine string, known []string) error {
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		if _, isTable := f.values[key].(map[string]any); isTable && !slices.Contains(known, key) {
			return f.errorf(f.line(key), "%s has no table [%s], so this is not its configuration; check --runtime and --config", engine, dotted([]string{key}))
		}
	}
	return nil
}
