package engineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

type table = map[string]any

// A moment gives a file's settings before or after the plan.
type moment func(*containerdFile) table

func (f *containerdFile) before() table { return decode([]byte(f.read)) }
func (f *containerdFile) after() table  { return decode([]byte(f.text)) }

// decode is for text that is known to be valid.
func decode(text []byte) table {
	values := make(table)
	_ = toml.Unmarshal(text, &values)
	return values
}

// checkSoleChange fails unless the named runtimes are all that the edits change of what takes effect.
func checkSoleChange(files []*containerdFile, names []string) error {
	if !slices.ContainsFunc(files, func(f *containerdFile) bool { return f.edited() }) {
		return nil
	}
	before, err := dump(files, (*containerdFile).before)
	var after table
	if err != nil {
		// No containerd that reads these files is installed. A file before version 3 may be for either kind.
		before, after = merge(files, files[0].version < 3, (*containerdFile).before), merge(files, files[0].version < 3, (*containerdFile).after)
	} else if after, err = dump(files, (*containerdFile).after); err != nil {
		return fmt.Errorf("containerd would refuse the result: %w", err)
	}
	was, is := flatten(before), flatten(after)
	var changed []string
	for _, key := range slices.Sorted(maps.Keys(mergeInto(maps.Clone(was), is))) {
		if !reflect.DeepEqual(was[key], is[key]) && !mayChange(key, was[key], is[key], names) {
			changed = append(changed, key)
		}
	}
	if len(changed) > 0 {
		return fmt.Errorf("this would also change %d of containerd's settings, such as %s, since containerd 1 takes all of a plugin's from the "+
			"last file that has any; pass --config=%s", len(changed), changed[0], files[0].Path)
	}
	return nil
}

func mayChange(key string, was, is any, names []string) bool {
	_, entry, _ := strings.Cut(key, ".containerd.runtimes.")
	name, setting, _ := strings.Cut(entry, ".")
	switch {
	case key == "imports", key == "version" && was == nil, strings.HasSuffix(key, ".enable_cdi") && is == true:
		return true
	case name == "runc":
		// containerd fills these in for a runtime that a file names.
		return setting == "runtime_type" && was == nil || strings.HasPrefix(setting, "sandbox") && was == "podsandbox" && is == nil
	}
	return slices.Contains(names, name)
}

// dump has containerd itself merge copies of the files.
func dump(files []*containerdFile, at moment) (table, error) {
	dir, err := os.MkdirTemp("", "containerd-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var paths []string
	for i, f := range slices.Backward(files) {
		values := at(f)
		if delete(values, "imports"); len(values) == 0 && i > 0 {
			continue
		}
		if i == 0 {
			if len(values) == 0 {
				values["version"] = f.version
			}
			values["imports"] = paths
		}
		paths = slices.Insert(slices.Clone(paths), 0, filepath.Join(dir, fmt.Sprint(i, ".toml")))
		text, err := toml.Marshal(values)
		if err = cmp.Or(err, os.WriteFile(paths[0], text, 0o600)); err != nil {
			return nil, err
		}
	}
	var complaint strings.Builder
	containerd := exec.Command("containerd", "--config", paths[0], "config", "dump")
	containerd.Stderr = &complaint
	text, err := containerd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, complaint.String())
	}
	return decode(text), nil
}

// merge does as containerd does. Its first version takes a plugin's settings from one file.
func merge(files []*containerdFile, wholePlugins bool, at moment) table {
	merged := make(table)
	for _, f := range files {
		values := at(f)
		if earlier, ok := merged["plugins"].(table); ok && wholePlugins {
			later, _ := values["plugins"].(table)
			maps.DeleteFunc(earlier, func(name string, _ any) bool { return later[name] != nil })
		}
		mergeInto(merged, values)
	}
	return merged
}

func mergeInto(to, from table) table {
	for key, value := range from {
		old, wasTable := to[key].(table)
		if inner, isTable := value.(table); isTable && wasTable {
			value = mergeInto(old, inner)
		}
		to[key] = value
	}
	return to
}

// flatten returns each setting that is not empty, by its dotted key.
func flatten(values table) table {
	flat := make(table)
	for key, value := range values {
		if inner, ok := value.(table); ok {
			for rest, value := range flatten(inner) {
				flat[dotted([]string{key})+"."+rest] = value
			}
		} else if v := reflect.ValueOf(value); !v.IsZero() && (v.Kind() != reflect.Slice || v.Len() > 0) {
			flat[dotted([]string{key})] = value
		}
	}
	return flat
}
