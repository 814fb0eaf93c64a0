package cmd

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cmd/util"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

func init() { register(new(driversCommand)) }

// driversCommand is `runsc rdma drivers`.
type driversCommand struct {
	json bool
}

func (*driversCommand) Name() string { return "drivers" }

func (*driversCommand) Synopsis() string {
	return "list the supported drivers, and how each was tested"
}

func (*driversCommand) Usage() string {
	return `Usage: runsc rdma drivers [--json]

Lists the kernel drivers whose devices a sandbox can be given, what works with
each, and how that is known. It does not look at the host: "runsc rdma devices"
shows which driver each device has.

Example:
  $ runsc rdma drivers --json | jq -r '.drivers[] | select(.simulated | not) | .name'
  rxe

Flags:
`
}

func (c *driversCommand) SetFlags(f *flag.FlagSet) { f.BoolVar(&c.json, "json", false, "print JSON") }

func (c *driversCommand) Execute(_ context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	if f.NArg() != 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	if err := c.print(os.Stdout); err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}

// driverList is the output of `runsc rdma drivers --json`.
type driverList struct {
	Version int            `json:"version"`
	Drivers []listedDriver `json:"drivers"`
}

type listedDriver struct {
	Name     string `json:"name"`
	Hardware string `json:"hardware"`
	Supports string `json:"supports"`
	Tested   string `json:"tested"`
	// Simulated says that the driver has met no real device, and EmulatedCard
	// that the kernel's side was real all the same.
	Simulated    bool `json:"simulated"`
	EmulatedCard bool `json:"emulated_card"`
}

func (c *driversCommand) print(w io.Writer) error {
	list := driverList{Version: 1}
	var text strings.Builder
	for _, d := range driver.All() {
		emulated := d.Tested == driver.Emulated
		list.Drivers = append(list.Drivers, listedDriver{d.Name, d.Hardware, d.Supports, d.Tested, emulated || d.Tested == driver.Simulated, emulated})
		fmt.Fprintf(&text, "%s\n  Hardware: %s\n  Supports: %s\n  Tested:   %s\n\n", d.Name, d.Hardware, d.Supports, d.Tested)
	}
	if c.json {
		return printJSON(w, list)
	}
	_, err := fmt.Fprintln(w, text.String()+"A container with a device of any other driver does not start.")
	return err
}
