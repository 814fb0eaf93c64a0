package cmd

import (
	"fmt"
	"io"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

func init() {
	register(&listing{name: "drivers", synopsis: "list the supported drivers, and how each was tested", list: listDrivers, usage: `Usage: runsc rdma drivers [--json]

Lists the kernel drivers whose devices a sandbox can be given, what works with
each, and how that is known. It does not look at the host: "runsc rdma devices"
shows which driver each device has.

Example:
  $ runsc rdma drivers --json | jq -r '.drivers[] | select(.simulated | not) | .name'
  rxe

Flags:
`})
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

func listDrivers() (printer, error) {
	list := &driverList{Version: 1}
	for _, d := range driver.All() {
		emulated := d.Tested == driver.Emulated
		list.Drivers = append(list.Drivers, listedDriver{d.Name, d.Hardware, d.Supports, d.Tested, emulated || d.Tested == driver.Simulated, emulated})
	}
	return list, nil
}

func (l *driverList) print(w io.Writer) error {
	var text strings.Builder
	for _, d := range l.Drivers {
		fmt.Fprintf(&text, "%s\n  Hardware: %s\n  Supports: %s\n  Tested:   %s\n\n", d.Name, d.Hardware, d.Supports, d.Tested)
	}
	_, err := fmt.Fprintln(w, text.String()+"A container with a device of any other driver does not start.")
	return err
}
