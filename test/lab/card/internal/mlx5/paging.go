package mlx5

import (
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

// The low bits of a page's entry.
const pagePresent, pageWritable = 1, 2

const pageEntrySize = 8

// A fault is about a work request, of one of these kinds, or about the peer's address in one.
const (
	faultInRequest, faultAtAddress = 0, 1

	inSharedReceive, inSendOrWrite, inReceive, inReadOrAtomic = 0, 1, 2, 3
	// These are the flags of a fault at an address.
	faultWrites, faultIsRemote = 2, 4
)

// faultState is how far a queue pair's next request is with a page that was absent.
type faultState byte

const (
	noFault faultState = iota
	faultRaised
	faultFailed
)

// entries leaves out what an earlier, longer use of a cached key has left in its table. An
// implicit region's parts have no length.
func (k *memoryKey) entries() uint64 {
	shift, all := k.ctx.Get("log_page_size"), uint64(len(k.table))/pageEntrySize
	if k.unbounded {
		return all
	}
	return min((k.start%(1<<shift)+k.size+1<<shift-1)>>shift, all)
}

// hasAbsentPages reports whether a key needs paging.
func (k *memoryKey) hasAbsentPages() bool {
	for i := range k.entries() {
		if k.entry(i)&pagePresent == 0 {
			return true
		}
	}
	return k.unbounded
}

func (k *memoryKey) entry(index uint64) uint64 {
	if index >= uint64(len(k.table))/pageEntrySize {
		return 0
	}
	return be.Uint64(k.table[index*pageEntrySize:])
}

// followEntries holds the pages that are now present among some of a paged key's entries.
func (c *Card) followEntries(k *memoryKey, first, end uint64) {
	size := uint64(1) << k.ctx.Get("log_page_size")
	for i, end := first, min(end, k.entries()); i < end; i++ {
		k.present[i].Release()
		delete(k.present, i)
		if entry := k.entry(i); entry&pagePresent != 0 {
			k.present[i] = c.Hold("on-demand region", pci.Contiguous(entry&^7, size), entry&pageWritable != 0)
		}
	}
}

func (c *Card) gatherPaged(to pci.Pieces, k *memoryKey, offset, length uint64, write bool) (pci.Pieces, bool) {
	size := uint64(1) << k.ctx.Get("log_page_size")
	for offset += k.start % size; length > 0; {
		page, part := k.present[offset/size], min(length, size-offset%size)
		if page == nil || write && k.entry(offset/size)&pageWritable == 0 {
			c.metAbsentPage = true
			return nil, false
		}
		to, offset, length = page.Gather(to, offset%size, part, write), offset+part, length-part
	}
	return to, true
}

// raiseFault follows a failure to resolve. If that was for an absent page, it tells the driver, and
// reports that the sender has to wait.
func (c *Card) raiseFault(sender *queuePair, subtype byte, describe func(data []byte, token uint32)) bool {
	absent, eq := c.metAbsentPage, c.eqFor(eventPageFault)
	if c.metAbsentPage = false; !absent || eq == nil || sender.fault == faultFailed {
		return false
	}
	c.lastToken = (c.lastToken + 1) & idMask
	c.faults[c.lastToken], sender.fault = sender, faultRaised
	entry := [entrySize]byte{1: eventPageFault, 3: subtype}
	describe(entry[32:], c.lastToken)
	eq.push(entry[:])
	c.Interrupt(eq.vector)
	return true
}

// faultIn is raiseFault for the segments of a work request, which the driver reads from the ring.
func (c *Card) faultIn(sender *queuePair, kind, queue uint32, index uint16) bool {
	return c.raiseFault(sender, faultInRequest, func(data []byte, token uint32) {
		be.PutUint16(data[6:], index)
		be.PutUint32(data[12:], token)
		be.PutUint32(data[24:], kind<<24|queue)
	})
}

func (c *Card) faultAt(sender *queuePair, key uint32, addr, length uint64, need right) bool {
	return c.raiseFault(sender, faultAtAddress, func(data []byte, token uint32) {
		flags := uint32(faultIsRemote)
		if need&anyWrite != 0 {
			flags |= faultWrites
		}
		be.PutUint32(data[4:], key)
		be.PutUint32(data[12:], uint32(length))
		be.PutUint64(data[16:], addr)
		be.PutUint32(data[24:], flags<<24|token)
	})
}

// localFailure is the syndrome for a request whose own segments did not resolve.
func (c *Card) localFailure(qp *queuePair, kind uint32) syndrome {
	if c.faultIn(qp, kind, qp.id, qp.sent) {
		return awaitsPage
	}
	return failedLocalAccess
}

func (c *Card) resumeFault(in, _ layout.View) status {
	info := in.Sub("page_fault_info.trans_page_fault_info")
	if sender := c.faults[info.ID("fault_token")]; sender != nil {
		delete(c.faults, info.ID("fault_token"))
		if sender.fault = noFault; info.Is("error") {
			sender.fault = faultFailed
		}
		sender.card.run(sender)
	}
	return statusOK
}
