package mlx5

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	ringSlot driver.Slot = iota
	doorbellSlot
)

const (
	sendBlockSize = 64
	segmentSize   = 16
	minSRQEntry   = 32
	// The driver holds a ring's size in an int. No card's limits come near it.
	maxRingSize = math.MaxInt32
)

// cqDepth follows mlx5_ib_create_cq.
func cqDepth(c driver.Call) uint64 { return driver.PowerOfTwo(c.Param(abi.ParamEntries) + 1) }

func prepareCQ(c driver.Call) error {
	if err := pinCompletions(c, cqEntrySize); err != nil {
		return err
	}
	return pinDoorbell(c)
}

func prepareResize(c driver.Call) error {
	if *c.State() == cqDepth(c) {
		// The driver keeps the old ring, and does not look at the new one.
		return nil
	}
	return pinCompletions(c, resizeEntrySize)
}

// pinCompletions follows create_cq_user and resize_user.
func pinCompletions(c driver.Call, entrySize *abi.Field) error {
	// A resize would pin by any size, and then tell the card 64 or 128.
	size := entrySize.Get(c.Input(abi.AttrDriverIn))
	if size != 64 && size != 128 {
		return unix.EINVAL
	}
	return pinRing(c, ringAddr, cqDepth(c)*size, true)
}

// prepareSRQ follows mlx5_ib_create_srq.
func prepareSRQ(c driver.Call) error {
	entry := max(minSRQEntry, driver.PowerOfTwo((1+c.Param(abi.ParamMaxRecvSGE))*segmentSize))
	if entry > maxRingSize {
		return unix.EINVAL
	}
	if err := pinRing(c, ringAddr, driver.PowerOfTwo(c.Param(abi.ParamMaxRecvWR)+1)*entry, false); err != nil {
		return err
	}
	return pinDoorbell(c)
}

// prepareWQ follows set_user_rq_size.
func prepareWQ(c driver.Call) error {
	if c.Param(abi.ParamFlags)&abi.WQFlagDelayDrop != 0 && !c.Capable(unix.CAP_SYS_RAWIO) {
		return unix.EPERM
	}
	in := c.Input(abi.AttrDriverIn)
	size := shifted(wqCount.Get(in), wqShift.Get(in))
	if size == 0 || ringAddr.Get(in) == 0 {
		return unix.EINVAL
	}
	if err := pinRing(c, ringAddr, size, false); err != nil {
		return err
	}
	return pinDoorbell(c)
}

func prepareQP(c driver.Call) error {
	in, qpType := c.Input(abi.AttrDriverIn), c.Param(abi.ParamType)
	if driver.UsesIndTable(c) {
		// For an XRC target the kernel ignores the table, and would find addresses here.
		if qpType != abi.QPTypeRawPacket {
			return unix.EINVAL
		}
		clear(c.Host(abi.AttrDriverIn))
		createRSS.CopyMembers(c.Host(abi.AttrDriverIn), in)
		return nil
	}
	if len(in) > createQP.Size && slices.Max(in[createQP.Size:]) != 0 {
		return refusal.Unsupported("the provider sent %d bytes of driver data, and only %d are known", len(in), createQP.Size)
	}
	switch dc := qpFlags.Get(in) & (qpFlagDCT | qpFlagDCI); {
	case dc != 0 && qpType != abi.QPTypeDriver:
		return refusal.Invalid("a DC queue pair must have the type IBV_QPT_DRIVER")
	case dc == qpFlagDCT:
		sqAddrOrKey.Put(c.Host(abi.AttrDriverIn), sqAddrOrKey.Get(in))
		return nil
	case qpType == abi.QPTypeXRCTarget:
		return nil
	}
	if err := pinWorkQueues(c); err != nil {
		return err
	}
	return pinDoorbell(c)
}

// pinWorkQueues follows set_rq_size and set_user_buf_size, by the provider's counts
// alone: the driver refuses a receive count for a queue pair with no receive queue.
func pinWorkQueues(c driver.Call) error {
	in := c.Input(abi.AttrDriverIn)
	first, second := shifted(rqCount.Get(in), rqShift.Get(in)), sqCount.Get(in)*sendBlockSize
	apart := c.Param(abi.ParamType) == abi.QPTypeRawPacket ||
		c.Param(abi.ParamFlags)&abi.QPCreateSourceQPN != 0 || c.Has(abi.ParamSourceQPN)
	if !apart {
		first, second = first+second, 0
	}
	if first != 0 && ringAddr.Get(in) != 0 {
		if err := pinRing(c, ringAddr, first, false); err != nil {
			return err
		}
	}
	if second != 0 {
		return pinRing(c, sqAddrOrKey, second, false)
	}
	return nil
}

// shifted returns count<<shift, or some size above maxRingSize.
func shifted(count, shift uint64) uint64 { return count << min(shift, 31) }

func pinRing(c driver.Call, member *abi.Field, size uint64, writable bool) error {
	if size > maxRingSize {
		return unix.EINVAL
	}
	return driver.PinField(c, member, driver.Buffer{Length: size, Writable: writable, Slot: ringSlot})
}

// pinDoorbell pins the page around a doorbell record, which many queues share,
// as mlx5_ib_db_map_user does.
func pinDoorbell(c driver.Call) error {
	record := doorbellAddr.Get(c.Input(abi.AttrDriverIn))
	page, err := c.Pin(driver.Buffer{Addr: record - record%pageSize, Length: pageSize, Slot: doorbellSlot, Shared: true})
	doorbellAddr.Put(c.Host(abi.AttrDriverIn), page+record%pageSize)
	return err
}
