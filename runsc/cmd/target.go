package cmd

import (
	"errors"
	"fmt"

	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

// optionalID returns a command's one argument, or "". Flags may follow it, too.
func optionalID(f *flag.FlagSet) (string, error) {
	if f.NArg() == 0 {
		return "", nil
	}
	id := f.Arg(0)
	if err := f.Parse(f.Args()[1:]); err != nil {
		return "", err
	}
	switch {
	case id == "":
		return "", errors.New("the ID is empty")
	case f.NArg() != 0:
		return "", fmt.Errorf("give one ID; %q is one too many", f.Arg(0))
	}
	return id, nil
}

// rootsOf returns where to look for containers: in --root alone, if that was given.
func rootsOf(conf *config.Config) []string {
	roots := host.Roots(conf.RootDir)
	if conf.IsFlagExplicitlySet("root") {
		return roots[:1]
	}
	return roots
}
