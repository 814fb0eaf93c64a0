package engineconfig

import (
	"slices"
	"strings"
)

// update returns a command line that has the runtime's flags.
func (r Runtime) update(args []string) []string {
	if r.OnlyTheseFlags {
		args = nil
	}
	for _, flag := range r.Flags {
		args = withFlag(args, flag)
	}
	return args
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

func parseArgs(args []string) (flags []Flag) {
	for _, arg := range args {
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case !strings.HasPrefix(arg, "-") && len(flags) > 0:
			flags[len(flags)-1].Value = arg
		case hasValue:
			flags = append(flags, Flag{name, value})
		default:
			flags = append(flags, Flag{name, "true"})
		}
	}
	return flags
}
