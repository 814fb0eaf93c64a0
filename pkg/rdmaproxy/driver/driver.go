// Package driver is what the proxy needs to know about a kernel RDMA driver:
// its private structs, the memory that it pins, and its rules for mmap. Each
// driver is a package below this one, which registers itself when imported.
package driver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Driver describes one kernel driver.
type Driver struct {
	// Name is the kernel's name for the driver, and ID its enum rdma_driver_id.
	Name string
	ID   uint32
	// Hardware, Supports and Tested tell users what the driver is for, what works
	// with it, and how that is known.
	Hardware, Supports, Tested string
	// AddressesInRing says that a datagram's work request may hold a whole address,
	// which nobody has checked, in place of an address handle.
	AddressesInRing bool
	// FreesBoundQPs says that the host would free a queue pair to which a memory window is still bound.
	FreesBoundQPs bool
	// Pages says that it may have on-demand paging.
	Pages bool

	// Extension returns the driver's part of the ABI table.
	Extension func(Options) abi.Extension
	// NewContext returns the rules for one open file.
	NewContext func(Options) Context
}

// The values of Tested for a driver that has met no card.
const (
	Simulated = "simulated: the real provider library, against a model of the kernel driver; not run on hardware"
	Emulated  = "real kernel driver, emulated card; not run on hardware"
)

// DEVX says what becomes of commands to an mlx5's firmware.
type DEVX uint8

// The modes.
const (
	DEVXFiltered DEVX = iota
	DEVXFull
	DEVXOff
)

// Options are the operator's choices that concern drivers.
type Options struct {
	DEVX DEVX
	// LendsNetRaw says that the Sentry has CAP_NET_RAW on the host. A driver that
	// silently grants more for it would grant that to every task.
	LendsNetRaw bool
}

// Context holds a driver's rules and state for one open file. Its methods run
// concurrently. Calls that change or destroy the same object do not overlap.
type Context interface {
	// Prepare runs after a request is validated and before the host sees it. It
	// must translate each abi.Address in the driver's structs that the host will
	// use. An error fails the request, and undoes all that Prepare took.
	Prepare(Call) error
	// Finish runs after the host has succeeded, and before the sandbox sees the
	// response.
	Finish(Call)
	// Map says how a range of the device may be mapped. The host still decides
	// whether it exists.
	Map(offset, length uint64) (Mapping, error)
}

// MemoryType is how the CPU must treat a device mapping.
type MemoryType uint8

// The memory types.
const (
	WriteBack MemoryType = iota
	WriteCombining
	Uncached
)

// Mapping holds the rules for one mmap call.
type Mapping struct {
	Type     MemoryType
	ReadOnly bool
	// Once is set if the host allows the range to be mapped a single time.
	Once bool
	// Queue is set if the range must be one that was given to Call.Queue.
	Queue bool
}

var registry []*Driver

// Register adds a driver. It is for package initialisation.
func Register(d *Driver) {
	if _, taken := Lookup(d.ID); taken {
		panic(fmt.Sprintf("driver id %d is registered twice", d.ID))
	}
	registry = append(registry, d)
	slices.SortFunc(registry, func(a, b *Driver) int { return strings.Compare(a.Name, b.Name) })
}

// Lookup finds a registered driver by its enum rdma_driver_id.
func Lookup(id uint32) (*Driver, bool) {
	i := slices.IndexFunc(registry, func(d *Driver) bool { return d.ID == id })
	if i < 0 {
		return nil, false
	}
	return registry[i], true
}

// Require fails, with the reason, unless a driver is supported. The name is the
// kernel's for that id.
func Require(id uint32, name string) error {
	if _, ok := Lookup(id); ok {
		return nil
	}
	reason := "the proxy does not know which addresses its private structs hold"
	if id == abi.DriverSIW {
		reason = "it reads and writes by the registering process's addresses, which would be the Sentry's, " +
			"and it opens TCP sockets on the host"
	}
	names := make([]string, len(registry))
	for i, d := range registry {
		names[i] = d.Name
	}
	return fmt.Errorf("driver %s is not supported: %s (supported: %s)", name, reason, strings.Join(names, ", "))
}

// All returns the registered drivers, by name.
func All() []*Driver { return slices.Clone(registry) }
