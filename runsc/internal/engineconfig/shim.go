package engineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// shimConfig sets the runtime's flags in the shim's file at path. A new file starts as a copy of
// model, unless that is nil.
func shimConfig(path string, r Runtime, model *File, more ...setting) (*File, error) {
	f, err := readTOML(path)
	if err == nil && f.old == nil && model != nil {
		f.text = model.text
		err = f.parse()
	}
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
	settings := append([]setting{{[]string{"binary_name"}, r.Runsc}}, more...)
	for _, flag := range r.Flags {
		settings = append(settings, setting{[]string{"runsc_config", flag.Name}, flag.Value})
	}
	return f.File, cmp.Or(err, f.setAll(settings))
}

// readShimConfig returns the runtime that the shim's file at path describes. An empty path names none.
func readShimConfig(name, shim, path string) (Runtime, error) {
	r := Runtime{Name: name, Shim: shim}
	if path == "" {
		return r, nil
	}
	f, err := readTOML(path)
	if err != nil {
		return r, err
	}
	r.Runsc, _ = f.get("binary_name").(string)
	flags, _ := f.get("runsc_config").(map[string]any)
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		r.Flags = append(r.Flags, Flag{flag, fmt.Sprint(flags[flag])})
	}
	return r, nil
}

func deletion(path string) (*File, error) {
	f, err := readFile(path)
	if err == nil {
		f.Delete = true
	}
	return f, err
}
