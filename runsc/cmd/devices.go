package cmd

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/all" // Registers the drivers.
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
)

func init() {
	register(&listing{name: "devices", synopsis: "list the host's RDMA devices", list: listDevices, usage: `Usage: runsc rdma devices [--json]

Lists the RDMA devices in this network namespace, a port to a line, and whether
a sandbox can be given each.

Example:
  $ runsc rdma devices
  DEVICE  NODE                     DRIVER  PORT  STATE   LINK      INTERFACE  PCI  NUMA  SUPPORTED
  rxe0    /dev/infiniband/uverbs0  rxe     1     ACTIVE  Ethernet  eth1       -    -     yes

Flags:
`})
}

// deviceList is the output of `runsc rdma devices --json`.
type deviceList struct {
	Version int            `json:"version"`
	Devices []listedDevice `json:"devices"`
}

type listedDevice struct {
	Name       string       `json:"name"`
	Node       string       `json:"node,omitempty"`
	Driver     string       `json:"driver"`
	NodeGUID   string       `json:"node_guid"`
	PCIAddress string       `json:"pci_address,omitempty"`
	NUMANode   *int         `json:"numa_node,omitempty"`
	Supported  bool         `json:"supported"`
	Ports      []listedPort `json:"ports"`
}

type listedPort struct {
	Number    uint32 `json:"number"`
	State     string `json:"state"`
	LinkLayer string `json:"link_layer"`
	Interface string `json:"interface,omitempty"`
}

func listDevices() (printer, error) {
	view, err := probe.Host()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	list := &deviceList{Version: 1, Devices: []listedDevice{}}
	for i := range view.Devices {
		dev := &view.Devices[i]
		guid := fmt.Sprintf("%016x", dev.NodeGUID)
		listed := listedDevice{
			Name:      dev.Name,
			Driver:    dev.DriverID.String(),
			NodeGUID:  strings.Join([]string{guid[:4], guid[4:8], guid[8:12], guid[12:]}, ":"),
			Supported: requireDriver(dev.DriverID) == nil,
			Ports:     []listedPort{},
		}
		if dev.Uverbs.Name != "" {
			listed.Node = dev.Uverbs.Path()
		}
		if parent := dev.Parent; parent != nil {
			listed.PCIAddress = parent.PCIAddress
			if parent.NUMANode >= 0 {
				listed.NUMANode = &parent.NUMANode
			}
		}
		for _, port := range dev.Ports {
			state := "UNKNOWN"
			if status, err := view.PortStatus(dev, &port); err == nil {
				state = status.State.String()
			}
			listed.Ports = append(listed.Ports, listedPort{port.Number, state, port.LinkLayer, port.Netdev})
		}
		list.Devices = append(list.Devices, listed)
	}
	return list, nil
}

func (l *deviceList) print(w io.Writer) error {
	if len(l.Devices) == 0 {
		_, err := fmt.Fprintln(w, "No RDMA devices. `runsc rdma doctor` says why.")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "DEVICE\tNODE\tDRIVER\tPORT\tSTATE\tLINK\tINTERFACE\tPCI\tNUMA\tSUPPORTED")
	for _, dev := range l.Devices {
		numa, usable := "-", "no"
		if dev.NUMANode != nil {
			numa = strconv.Itoa(*dev.NUMANode)
		}
		if dev.Supported {
			usable = "yes"
		}
		for _, port := range dev.Ports {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", dev.Name, cmp.Or(dev.Node, "-"), dev.Driver,
				port.Number, port.State, port.LinkLayer, cmp.Or(port.Interface, "-"), cmp.Or(dev.PCIAddress, "-"), numa, usable)
		}
	}
	return table.Flush()
}

// requireDriver says why the proxy does not support a driver.
func requireDriver(id topology.DriverID) error { return driver.Require(uint32(id), id.String()) }
