// Package mlx5 holds the rules for NVIDIA's ConnectX and BlueField cards. Their
// rings and doorbell records are the application's memory, which the driver pins
// for a length that it works out from the request.
package mlx5

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Driver describes mlx5_ib.
var Driver = &driver.Driver{
	Name:     "mlx5",
	ID:       abi.DriverMLX5,
	Hardware: "NVIDIA ConnectX-4 and later, BlueField",
	Supports: "RC, UC, UD, XRC, DC, raw packet and RSS queue pairs, SRQs, work queues, CQ resize, device memory, " +
		"dma-buf, DEVX",
	Tested:          driver.Emulated,
	AddressesInRing: true,
	Pages:           true,
	Extension:       extension,
	NewContext:      func(options driver.Options) driver.Context { return &context{options: options} },
}

func init() { driver.Register(Driver) }

var pageSize = uint64(os.Getpagesize())

// The commands in bits 8 to 15 of a mapping's page number. Higher ones belong to
// UAR and VAR objects.
const (
	mmapRegular      = 0
	mmapWC           = 2
	mmapNC           = 3
	mmapCoreClock    = 5
	mmapAllocWC      = 6
	mmapClockInfo    = 7
	mmapDeviceMemory = 8
)

type context struct {
	options     driver.Options
	refusedDEVX atomic.Bool
	objectPages driver.Offsets
	umems       umems
	// eventQueues holds the numbers that the host has told of.
	eventQueues sync.Map
}

func (x *context) Prepare(c driver.Call) error {
	switch c.Verb().Op {
	case abi.OpGetContext:
		return x.checkDEVX(c)
	case abi.OpCreateCQ:
		return prepareCQ(c)
	case abi.OpResizeCQ:
		return prepareResize(c)
	case abi.OpCreateQP:
		return prepareQP(c)
	case abi.OpCreateSRQ:
		return prepareSRQ(c)
	case abi.OpCreateWQ:
		return prepareWQ(c)
	case abi.OpCreateFlow:
		return prepareFlow(c)
	case abi.OpAllocDM:
		// The other types are the card's steering tables.
		if driver.Sent(c, attrDMType) != dmTypeOnChip && (!c.Capable(unix.CAP_SYS_RAWIO) || !c.Capable(unix.CAP_NET_RAW)) {
			return unix.EPERM
		}
	case abi.OpDriver:
		return x.prepareMethod(c)
	}
	return nil
}

func (x *context) prepareMethod(c driver.Call) error {
	switch method, attr, isCommand := commandOf(c); {
	case isCommand:
		return x.prepareCommand(c, method, attr)
	case driver.Is(c, objectUmem, methodAlloc):
		return prepareUmem(c)
	case driver.Is(c, objectUmem, methodDestroy):
		return x.umems.prepareDeregistration(c)
	case driver.Is(c, objectDEVX, methodSubscribe):
		return prepareSubscription(c)
	case driver.Is(c, abi.ObjectFlow, ns):
		return c.RequireRawAccess()
	}
	return nil
}

func (x *context) Finish(c driver.Call) {
	_, attr, isCommand := commandOf(c)
	switch op := c.Verb().Op; {
	case isCommand:
		x.finishCommand(c, attr)
	case driver.Is(c, objectUmem, methodAlloc):
		x.umems.finishRegistration(c)
	case driver.Is(c, objectDEVX, methodQueryEQN):
		x.eventQueues.Store(driver.Answered(c, attrEQN), nil)
	case op == abi.OpCreateCQ:
		*c.State() = cqDepth(c)
	case op == abi.OpResizeCQ && *c.State() != cqDepth(c):
		*c.State() = cqDepth(c)
		c.Release(ringSlot)
	case driver.Is(c, objectUAR, methodAlloc):
		page := driver.Mapping{Type: driver.WriteCombining}
		if driver.Sent(c, attrUARType) == uarUncached {
			page.Type = driver.Uncached
		}
		x.objectPages.Add(driver.Answered(c, attrUAROffset), page)
	case driver.Is(c, objectVAR, methodAlloc):
		x.objectPages.Add(driver.Answered(c, attrVAROffset), driver.Mapping{Type: driver.Uncached})
	}
}

func (x *context) Map(offset, length uint64) (driver.Mapping, error) {
	switch offset / pageSize >> 8 & 0xff {
	case mmapRegular, mmapWC, mmapDeviceMemory:
		return driver.Mapping{Type: driver.WriteCombining}, nil
	case mmapAllocWC:
		return driver.Mapping{Type: driver.WriteCombining, Once: true}, nil
	case mmapNC:
		return driver.Mapping{Type: driver.Uncached}, nil
	case mmapCoreClock:
		return driver.Mapping{Type: driver.Uncached, ReadOnly: true}, nil
	case mmapClockInfo:
		return driver.Mapping{ReadOnly: true}, nil
	}
	return x.objectPages.Map(offset, length)
}
