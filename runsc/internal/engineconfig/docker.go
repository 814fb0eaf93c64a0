package engineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// notDaemonKeys mark other files in JSON that people take for daemon.json.
var notDaemonKeys = []string{"auths", "credsStore", "currentContext", "ociVersion", "cniVersion"}

func readDaemonJSON(path string) (jsonFile, error) {
	f, err := readJSON(path)
	if err != nil {
		return f, err
	}
	for _, key := range notDaemonKeys {
		if at, rest, err := f.find([]string{key}); err == nil && len(rest) == 0 {
			return f, f.errorf(lineAt(f.text, at.start), "%q is no setting of dockerd's, so this is not its daemon.json", key)
		}
	}
	return f, nil
}

// Docker plans adding r to the daemon.json at path.
func Docker(path string, r Runtime) (*Plan, error) {
	f, err := readDaemonJSON(path)
	if err = cmp.Or(validate(r.names()...), err); err != nil {
		return nil, err
	}
	var args []string
	for _, entry := range r.entries() {
		key := func(name string) []string { return []string{"runtimes", entry.Name, name} }
		if at, rest, err := f.find(key("runtimeType")); err != nil {
			return nil, err
		} else if len(rest) == 0 {
			return nil, f.errorf(lineAt(f.text, at.start), "%s is already a runtime of another kind; remove it, or pass --name", entry.Name)
		}
		if err := f.get(key("runtimeArgs"), &args, "a list of strings"); err != nil {
			return nil, err
		}
		args = entry.update(args)
		if err := cmp.Or(f.set(key("path"), r.Runsc), f.set(key("runtimeArgs"), args)); err != nil {
			return nil, err
		}
	}
	return &Plan{Files: []*File{f.File}}, nil
}

// RemoveFromDocker plans the undoing of Docker.
func RemoveFromDocker(path string, names ...string) (*Plan, error) {
	f, err := readDaemonJSON(path)
	if err = cmp.Or(validate(names...), err); err != nil {
		return nil, err
	}
	plan := new(Plan)
	for _, name := range names {
		if _, rest, err := f.find([]string{"runtimes", name}); err != nil {
			return nil, err
		} else if len(rest) > 0 {
			continue
		}
		var preferred string
		if err := f.get([]string{"default-runtime"}, &preferred, "a string"); err != nil {
			return nil, err
		}
		if preferred == name {
			return nil, fmt.Errorf("%s: %s is the default-runtime; choose another first", path, name)
		}
		if err := f.remove([]string{"runtimes", name}); err != nil {
			return nil, err
		}
		plan.Files = []*File{f.File}
	}
	return plan, nil
}

func readFromDocker(path string) (runtimes []Runtime, err error) {
	f, err := readDaemonJSON(path)
	if err != nil {
		return nil, err
	}
	var entries map[string]struct {
		Path        string
		RuntimeArgs []string
	}
	err = f.get([]string{"runtimes"}, &entries, "an object of runtimes")
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if entry := entries[name]; strings.HasSuffix(entry.Path, "runsc") {
			runtimes = append(runtimes, Runtime{Name: name, Runsc: entry.Path, Flags: parseArgs(entry.RuntimeArgs)})
		}
	}
	return runtimes, err
}
