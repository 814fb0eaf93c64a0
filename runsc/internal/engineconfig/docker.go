package engineconfig

import (
	"fmt"
	"slices"
	"strings"
)

// DockerConfig is where Docker looks for its configuration.
const DockerConfig = "/etc/docker/daemon.json"

// Docker plans adding r to the daemon.json at path.
func Docker(path string, r Runtime) (*Plan, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	f, err := readJSON(path)
	if err != nil {
		return nil, err
	}
	key := func(name string) []string { return []string{"runtimes", r.Name, name} }
	if at, rest, err := f.find(key("runtimeType")); err != nil {
		return nil, err
	} else if len(rest) == 0 {
		return nil, f.errorf(lineAt(f.text, at.start), "%s is already a runtime of another kind; remove it, or pass --name", r.Name)
	}
	var args []string
	if err := f.get(key("runtimeArgs"), &args, "a list of strings"); err != nil {
		return nil, err
	}
	if r.OnlyTheseFlags {
		args = nil
	}
	for _, flag := range r.Flags {
		args = withFlag(args, flag)
	}
	if err := f.set(key("path"), r.Runsc); err != nil {
		return nil, err
	}
	return &Plan{Files: []*File{f.File}}, f.set(key("runtimeArgs"), args)
}

// RemoveFromDocker plans the undoing of Docker.
func RemoveFromDocker(path, name string) (*Plan, error) {
	if err := (Runtime{Name: name}).validate(); err != nil {
		return nil, err
	}
	f, err := readJSON(path)
	if err != nil {
		return nil, err
	}
	if _, rest, err := f.find([]string{"runtimes", name}); err != nil || len(rest) > 0 {
		return new(Plan), err
	}
	var preferred string
	if err := f.get([]string{"default-runtime"}, &preferred, "a string"); err != nil {
		return nil, err
	}
	if preferred == name {
		return nil, fmt.Errorf("%s: %s is the default-runtime; choose another first", path, name)
	}
	return &Plan{Files: []*File{f.File}}, f.remove([]string{"runtimes", name})
}

// withFlag puts flag in place of any earlier setting of it, or at the end.
func withFlag(args []string, flag Flag) []string {
	found := false
	for i := 0; i < len(args); i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if !strings.HasPrefix(args[i], "-") || name != flag.Name {
			continue
		}
		if !hasValue && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			args = slices.Delete(args, i+1, i+2) // its value
		}
		args[i], found = flag.String(), true
	}
	if !found {
		args = append(args, flag.String())
	}
	return args
}
