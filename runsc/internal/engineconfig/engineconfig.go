// Package engineconfig adds runsc to the configuration of containerd or Docker.
// It edits the text in place, so that the user's settings, comments and layout
// survive.
package engineconfig

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Runtime is the entry to add.
type Runtime struct {
	Name string
	// Runsc and Shim are absolute paths. Only containerd uses Shim.
	Runsc, Shim string
	// Flags are set for runsc. Other flags that the entry has are kept.
	Flags []Flag
	// OnlyTheseFlags drops those other flags.
	OnlyTheseFlags bool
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
	// Unmet says why the engine will lack the runtime, even with these files.
	Unmet error
}

// Changed reports whether any file would change.
func (p *Plan) Changed() bool {
	return slices.ContainsFunc(p.Files, (*File).Changed)
}

// A name must serve as a Kubernetes runtime handler, which is a DNS label.
var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func (r Runtime) validate() error {
	if !validName.MatchString(r.Name) {
		return fmt.Errorf("%q cannot name a runtime: use lower-case letters, digits and inner hyphens", r.Name)
	}
	if r.Name == "runc" {
		return fmt.Errorf("the name runc belongs to the engine's own runtime; choose another")
	}
	return nil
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
