// Package engineconfig adds runsc to the configuration of a container engine.
// It edits the text in place, so that the user's settings, comments and layout
// survive.
package engineconfig

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Runtime is the entry to add.
type Runtime struct {
	Name string
	// Runsc and Shim are absolute paths. Only containerd and CRI-O use Shim.
	Runsc, Shim string
	// Flags are set for runsc. Other flags that the entry has are kept.
	Flags []Flag
	// OnlyTheseFlags drops those other flags.
	OnlyTheseFlags bool
	// HostNetwork adds a second entry, for containers that ask for the host's network. A new one
	// starts as a copy of the first, so that no rule is lost.
	HostNetwork bool
}

const hostSuffix = "-host"

// HostName returns the name of the second entry.
func HostName(name string) string { return name + hostSuffix }

// entries returns the runtime, and then its twin if it has one.
func (r Runtime) entries() []Runtime {
	if !r.HostNetwork || strings.HasSuffix(r.Name, hostSuffix) {
		return []Runtime{r}
	}
	twin := r
	twin.Name = HostName(r.Name)
	twin.Flags = append(slices.DeleteFunc(slices.Clone(r.Flags), func(f Flag) bool { return f.Name == "network" }), Flag{"network", "host"})
	return []Runtime{r, twin}
}

// Engine is a program that runs containers.
type Engine struct {
	// Name is that of --runtime, and Service what must restart, if anything.
	Name, Service string
	NeedsShim     bool
	// Find returns its usual configuration on the host whose root directory is root.
	Find func(root string) string
	// Add plans adding a runtime, and Remove the undoing of that.
	Add    func(path string, r Runtime) (*Plan, error)
	Remove func(path string, names ...string) (*Plan, error)
	// Read returns the runtimes that are runsc, with all of their flags.
	Read func(path string) ([]Runtime, error)
}

// Engines are those that can be configured.
var Engines = []Engine{
	{"containerd", "containerd", true, FindContainerd, Containerd, RemoveFromContainerd, readFromContainerd},
	{"docker", "docker", false, under("/etc/docker/daemon.json"), Docker, RemoveFromDocker, readFromDocker},
	{"podman", "", false, under("/etc/containers/containers.conf.d/50-rdmaproxy.conf"), podman.add, podman.remove, podman.read},
	{"crio", "crio", true, under("/etc/crio/crio.conf.d/50-rdmaproxy.conf"), crio.add, crio.remove, crio.read},
}

func under(path string) func(root string) string {
	return func(root string) string { return filepath.Join(root, path) }
}

// Flag returns the value of one of the runtime's flags, or "".
func (r Runtime) Flag(name string) string {
	for _, flag := range slices.Backward(r.Flags) {
		if flag.Name == name {
			return flag.Value
		}
	}
	return ""
}

// Flag is one of runsc's global flags.
type Flag struct {
	Name, Value string
}

func (f Flag) String() string {
	if f.Value == "true" {
		return "--" + f.Name
	}
	return "--" + f.Name + "=" + f.Value
}

// Plan is what has to change. Making one writes nothing.
type Plan struct {
	// Files is in the order in which to write them.
	Files    []*File
	Warnings []string
}

// Changed reports whether any file would change.
func (p *Plan) Changed() bool {
	return slices.ContainsFunc(p.Files, (*File).Changed)
}

// A name must serve as a Kubernetes runtime handler, which is a DNS label.
var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func validate(names ...string) error {
	for _, name := range names {
		if !validName.MatchString(name) {
			return fmt.Errorf("%q cannot name a runtime: use lower-case letters, digits and inner hyphens", name)
		}
		if name == "runc" || name == "crun" {
			return fmt.Errorf("the name %s belongs to the engine's own runtime; choose another", name)
		}
	}
	return nil
}

func (r Runtime) names() (names []string) {
	for _, entry := range r.entries() {
		names = append(names, entry.Name)
	}
	return names
}

// lineAt returns the number of the line that holds the byte at offset.
func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(offset, len(text))], "\n")
}

// indentAt returns the leading white space of the line that holds offset.
func indentAt(text string, offset int) string {
	line := text[strings.LastIndexByte(text[:offset], '\n')+1:]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}
