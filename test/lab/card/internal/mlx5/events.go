package mlx5

import (
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

// entrySize is that of an event, of a completion and of a block of a send queue.
const entrySize = 64

// The values of enum mlx5_event.
const (
	eventCompletion = 0
	eventCommand    = 0xa
	eventPageFault  = 0xc
	eventSRQLimit   = 0x14
	eventDrained    = 0x1c
)

// The opcodes of a completion.
const (
	cqeRequest, cqeWriteImm, cqeSend, cqeSendImm, cqeSendInvalidate = 0, 1, 2, 3, 4
	cqeResize, cqeRequestError, cqeReceiveError                     = 5, 13, 14
)

// ring is a queue that the card fills, and whose owner bit flips with each lap.
type ring struct {
	*pci.Buffer
	logDepth, stride, produced uint64
	// collapsed has each entry take the first place.
	collapsed bool
}

func (r *ring) push(entry []byte) {
	entry[entrySize-1] |= byte(r.produced >> r.logDepth & 1)
	end := (r.produced%(1<<r.logDepth) + 1) * r.stride
	if r.collapsed {
		end = r.stride
	}
	pci.Publish(r.At(end-entrySize, entrySize, true), entry, entrySize-4)
	r.produced++
}

type eventQueue struct {
	ring
	kinds, vector uint64
}

func (eq *eventQueue) release() { eq.Release() }

func (c *Card) createEQ(in, out layout.View) status {
	ctx := in.Sub("eq_context_entry")
	eq := &eventQueue{kinds: be.Uint64(in.Bytes("event_bitmask")), vector: ctx.Get("intr")}
	eq.logDepth, eq.stride = ctx.Get("log_eq_size"), entrySize
	eq.Buffer = c.Hold("queue of events", pageList(in.Bytes("pas"), ctx.Get("log_page_size"), 0, entrySize<<eq.logDepth), true)
	return addLowest(c.eqs, 1, eq, out)
}

func (c *Card) eqFor(kind byte) *eventQueue {
	for _, eq := range c.eqs {
		if eq.kinds>>kind&1 != 0 {
			return eq
		}
	}
	return nil
}

// post writes a struct mlx5_eqe about one object, or about a set of commands.
func (c *Card) post(eq *eventQueue, kind byte, subject uint32) {
	var entry [entrySize]byte
	entry[1] = kind
	if kind == eventCommand {
		be.PutUint32(entry[32:], subject)
	} else {
		be.PutUint32(entry[56:], subject)
	}
	eq.push(entry[:])
	c.Interrupt(eq.vector)
}

func (c *Card) raise(kind byte, object uint32) {
	if eq := c.eqFor(kind); eq != nil {
		c.post(eq, kind, object)
	}
}

type completionQueue struct {
	ring
	record               record
	id, eq               uint32
	armed, solicitedOnly bool
	// overruns says that it does not wait for its reader.
	overruns bool
	// notified is the count of entries at the last event.
	notified uint64
}

func (cq *completionQueue) release() {
	cq.Release()
	cq.record.Release()
}

func (c *Card) createCQ(in, out layout.View) status {
	// The header leaves the number of the record's umem unnamed.
	const recordUmemAt = 4
	ctx := in.Sub("cq_context")
	cq := &completionQueue{id: c.newID(out), eq: ctx.ID("c_eqn_or_apu_element"), overruns: ctx.Is("oi")}
	c.placeCQ(cq, in)
	cq.collapsed = ctx.Is("cc")
	cq.record = c.holdRecord(ctx, be.Uint32(ctx.Raw[recordUmemAt:]))
	c.cqs[cq.id] = cq
	return statusOK
}

// placeCQ gives a queue the ring of a CREATE_CQ or a MODIFY_CQ.
func (c *Card) placeCQ(cq *completionQueue, in layout.View) {
	ctx := in.Sub("cq_context")
	cq.logDepth, cq.stride = ctx.Get("log_cq_size"), entrySize<<min(ctx.Get("cqe_sz"), 1)
	list := pageList(in.Bytes("pas"), ctx.Get("log_page_size"), ctx.Get("page_offset"), cq.stride<<cq.logDepth)
	if in.Is("cq_umem_valid") {
		offsetAndID := in.Bytes("reserved_at_280")
		list = c.umems[be.Uint32(offsetAndID[8:])].Part(be.Uint64(offsetAndID), list.Size)
	}
	cq.Release()
	cq.Buffer = c.Hold("completion queue", list, true)
}

func (c *Card) modifyCQ(in, _ layout.View) status {
	if resize := in.Is("op_mod"); resize {
		// The old ring gets a last entry, and the count goes on in the new one.
		c.complete(objectID(in), completion{opcode: cqeResize})
		c.placeCQ(c.cqs[objectID(in)], in)
	}
	return statusOK
}

// completion is what the card reports of a struct mlx5_cqe64.
type completion struct {
	opcode, request byte
	syndrome        syndrome
	index, lid      uint16
	qp, user        uint32
	// source holds flags above the sender's queue pair.
	source, immediate, length uint32
	solicited                 bool
}

func (c *Card) complete(id uint32, done completion) {
	cq := c.cqs[id]
	if cq == nil || !cq.overruns && (uint32(cq.produced)-cq.record.word(0))&idMask >= 1<<cq.logDepth {
		return
	}
	var entry [entrySize]byte
	be.PutUint16(entry[22:], done.lid)
	be.PutUint32(entry[24:], done.source)
	be.PutUint32(entry[32:], done.user)
	be.PutUint32(entry[36:], done.immediate)
	be.PutUint32(entry[44:], done.length)
	if done.syndrome == succeeded {
		be.PutUint64(entry[48:], c.clock())
	} else {
		entry[55] = byte(done.syndrome)
	}
	be.PutUint32(entry[56:], uint32(done.request)<<24|done.qp)
	be.PutUint16(entry[60:], done.index)
	entry[63] = done.opcode << 4
	cq.push(entry[:])
	if cq.armed && (!cq.solicitedOnly || done.solicited || done.syndrome != succeeded) {
		c.notify(cq)
	}
}

func (c *Card) arm(cq *completionQueue, request uint32) {
	cq.armed, cq.solicitedOnly = true, request>>24&1 != 0
	if unread := (uint32(cq.produced) - request) & idMask; unread != 0 && cq.notified != cq.produced && !cq.solicitedOnly {
		c.notify(cq)
	}
}

func (c *Card) notify(cq *completionQueue) {
	cq.armed, cq.notified = false, cq.produced
	if eq := c.eqs[cq.eq]; eq != nil {
		c.post(eq, eventCompletion, cq.id)
	}
}
