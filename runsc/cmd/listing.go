package cmd

import (
	"context"
	"encoding/json"
	"flag"
	"io"
	"os"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cmd/util"
)

// listing is a command that takes no argument, and prints a list as text or as JSON.
type listing struct {
	name, synopsis, usage string
	list                  func() (printer, error)
	json                  bool
}

type printer interface{ print(io.Writer) error }

func (c *listing) Name() string     { return c.name }
func (c *listing) Synopsis() string { return c.synopsis }
func (c *listing) Usage() string    { return c.usage }

func (c *listing) SetFlags(f *flag.FlagSet) { f.BoolVar(&c.json, "json", false, "print JSON") }

func (c *listing) Execute(_ context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	if f.NArg() != 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	return exitWith(c.run(os.Stdout))
}

func (c *listing) run(w io.Writer) error {
	list, err := c.list()
	switch {
	case err != nil:
		return err
	case c.json:
		return printJSON(w, list)
	}
	return list.print(w)
}

func exitWith(err error) subcommands.ExitStatus {
	if err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	// Fixes are shell commands, with > and &&.
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
