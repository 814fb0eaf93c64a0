package mlx5

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

// The opcodes of a work request.
const (
	opNop, opSendInvalidate, opWrite, opWriteImm, opSend, opSendImm = 0, 1, 8, 9, 0xa, 0xb
	opRead, opCompareSwap, opFetchAdd, opUMR                        = 0x10, 0x11, 0x12, 0x25
)

// syndrome is how a work request ended.
type syndrome byte

const (
	succeeded           syndrome = 0
	failedLength        syndrome = 1
	failedOpcode        syndrome = 2
	failedLocalAccess   syndrome = 4
	flushed             syndrome = 5
	failedBind          syndrome = 6
	failedRemoteRequest syndrome = 0x12
	failedRemoteAccess  syndrome = 0x13
	failedRemotely      syndrome = 0x14
	// A request is tried again for a while before it ends with one of these.
	peerNotConnected syndrome = 0x15
	peerHasNoReceive syndrome = 0x16
	// peerGone is reported as peerNotConnected, at once.
	peerGone syndrome = 0xff
	// awaitsPage is never reported.
	awaitsPage syndrome = 0xfe
)

const (
	// Posting a receive rings no doorbell, so whatever waits for one polls.
	pollInterval = time.Millisecond
	// patience is long, since the guest is far slower than the card.
	patience = 5 * time.Second
)

// request is a work request, which starts with a struct mlx5_wqe_ctrl_seg.
type request []byte

func (w request) opcode() byte      { return w[3] }
func (w request) size() int         { return max(int(w[7]&0x3f), 1) * segmentSize }
func (w request) signalled() bool   { return w[11]&8 != 0 }
func (w request) solicited() bool   { return w[11]&2 != 0 }
func (w request) immediate() uint32 { return be.Uint32(w[12:]) }

type addressVector struct {
	qp, sourceIndex uint32
	lid             uint16
	gid             gid
	global          bool
}

const addressVectorSize = 48

// parseAddressVector also returns what follows it. A compact one has only a LID.
func parseAddressVector(b []byte) (addressVector, []byte) {
	av := addressVector{qp: be.Uint32(b[8:]) & idMask, lid: be.Uint16(b[14:])}
	if extended := b[8]&0x80 != 0; !extended {
		return av, b[segmentSize:]
	}
	routing := be.Uint32(b[28:])
	av.gid, av.sourceIndex, av.global = gid(b[32:]), routing>>20&0xff, routing>>30&1 != 0
	return av, b[addressVectorSize:]
}

func (c *Card) find(av addressVector) *queuePair {
	switch other := c.route(av.lid, av.gid); {
	case other == nil:
		return nil
	case av.qp == 1:
		return other.gsi
	default:
		return other.qps[av.qp]
	}
}

func (c *Card) wakeLater(qp *queuePair) {
	if c.waiting[qp] = true; c.waking {
		return
	}
	c.waking = true
	time.AfterFunc(pollInterval, func() {
		c.lock.Lock()
		defer c.lock.Unlock()
		due := slices.Collect(maps.Keys(c.waiting))
		clear(c.waiting)
		c.waking = false
		for _, qp := range due {
			c.Guard(func() { c.run(qp) })
		}
	})
}

func (qp *queuePair) fail() {
	qp.state = stateError
	qp.card.wakeLater(qp)
}

// run works off what has been posted to a queue pair.
func (c *Card) run(qp *queuePair) {
	for qp.sendBytes > 0 && qp.state >= stateRTS && qp.sent != uint16(qp.record.word(1)) {
		if qp.fault == faultRaised && qp.state != stateError {
			return
		}
		if c.wireIsBusy() || !c.runNext(qp) {
			c.wakeLater(qp)
			return
		}
	}
	if qp.state == stateError && qp.receiveBytes > 0 {
		for ; qp.received != uint16(qp.record.word(0)); qp.received++ {
			c.complete(qp.receiveCQ, completion{opcode: cqeReceiveError, syndrome: flushed, index: qp.received, qp: qp.id, user: qp.user})
		}
		c.wakeLater(qp)
	}
}

// runNext reports false if the request has to be tried again.
func (c *Card) runNext(qp *queuePair) bool {
	var w request
	for block := qp.sent; len(w) == 0 || len(w) < w.size(); block++ {
		w = append(w, qp.rings.At(qp.receiveBytes+uint64(block)*entrySize%qp.sendBytes, entrySize, false)...)
	}
	done := completion{opcode: cqeRequest, request: w.opcode(), syndrome: flushed, index: qp.sent, qp: qp.id, user: qp.user}
	if qp.state != stateError {
		done.length, done.syndrome = c.perform(qp, w[:w.size()])
	}
	switch done.syndrome {
	case peerNotConnected, peerHasNoReceive:
		if qp.blocked.IsZero() {
			qp.blocked = time.Now()
		}
		if time.Since(qp.blocked) < patience || qp.patient && done.syndrome == peerHasNoReceive {
			return false
		}
	case awaitsPage:
		return false
	case peerGone:
		done.syndrome = peerNotConnected
	default:
	}
	// The driver offers BlueFlame only if the first of its test's NOPs completes,
	// as only the copy in the UAR asks.
	blueFlameTest := qp.service == serviceEthernet && w.opcode() == opNop && qp.sent == 0
	c.occupyWire(uint64(done.length))
	qp.sent, qp.blocked, qp.fault = qp.sent+uint16(len(w)/entrySize), time.Time{}, noFault
	if done.syndrome != succeeded {
		done.opcode = cqeRequestError
		qp.fail()
	}
	if done.syndrome != succeeded || w.signalled() || blueFlameTest {
		c.complete(qp.sendCQ, done)
	}
	return true
}

func (c *Card) perform(qp *queuePair, w request) (length uint32, result syndrome) {
	rest, to := w[segmentSize:], qp.peer
	switch {
	case w.opcode() == opNop || qp.service == serviceEthernet:
		return 0, succeeded
	case w.opcode() == opUMR:
		return 0, c.rewriteKey(qp, w)
	case qp.service == serviceUD || qp.service == serviceGSI:
		return c.sendDatagram(qp, w)
	case qp.service == serviceDCI:
		to, rest = parseAddressVector(rest)
	}
	peer := c.find(to)
	switch {
	case peer == nil || peer.state == stateError:
		return 0, peerGone
	case !peer.receives():
		return 0, peerNotConnected
	}
	switch w.opcode() {
	case opSend, opSendImm, opSendInvalidate:
		data, ok := c.segments(qp.pd, rest, localRead)
		if !ok {
			return 0, c.localFailure(qp, inSendOrWrite)
		}
		return uint32(data.Len()), peer.receive(qp, w, data, uint32(data.Len()), 0)
	case opWrite, opWriteImm:
		return c.access(qp, peer, w, rest, localRead, remoteWrite)
	case opRead:
		return c.access(qp, peer, w, rest, localWrite, remoteRead)
	case opCompareSwap, opFetchAdd:
		return c.access(qp, peer, w, rest, localWrite, remoteAtomic)
	}
	return 0, failedOpcode
}

// access serves a request whose segments start with an address in the peer's memory.
func (c *Card) access(qp, peer *queuePair, w request, segments []byte, here, there right) (uint32, syndrome) {
	addr, key, rest := be.Uint64(segments), be.Uint32(segments[8:]), segments[segmentSize:]
	operands := rest
	if there == remoteAtomic {
		rest = rest[segmentSize:]
	}
	local, ok := c.segments(qp.pd, rest, here)
	if !ok && here == localRead {
		return 0, c.localFailure(qp, inSendOrWrite)
	} else if !ok {
		return 0, c.localFailure(qp, inReadOrAtomic)
	}
	length := local.Len()
	remote, ok := peer.card.resolve(nil, peer.pd, key, addr, length, there)
	switch {
	case !ok && peer.card.faultAt(qp, key, addr, length, there):
		return 0, awaitsPage
	case !ok:
		return 0, failedRemoteAccess
	case there == remoteRead:
		local.Fill(remote)
		peer.card.counters.reads++
		carry(peer.card, c, length)
	case there == remoteAtomic && (length != 8 || addr%8 != 0):
		return 0, failedRemoteRequest
	case there == remoteAtomic:
		local.Fill(pci.Pieces{atomically(w.opcode(), remote[0], operands)})
		peer.card.counters.atomics++
		carry(c, peer.card, length)
	case w.opcode() == opWriteImm && !peer.hasReceive():
		return 0, peerHasNoReceive
	default:
		remote.Fill(local)
		peer.card.counters.writes++
		if w.opcode() == opWriteImm {
			return uint32(length), peer.receive(qp, w, nil, uint32(length), 0)
		}
		carry(c, peer.card, length)
	}
	return uint32(length), succeeded
}

// atomically changes a word in the host's byte order, and returns what it held.
func atomically(opcode byte, word, operands []byte) []byte {
	old, operand, expected := binary.LittleEndian.Uint64(word), be.Uint64(operands), be.Uint64(operands[8:])
	if opcode == opFetchAdd {
		binary.LittleEndian.PutUint64(word, old+operand)
	} else if old == expected {
		binary.LittleEndian.PutUint64(word, operand)
	}
	return binary.LittleEndian.AppendUint64(nil, old)
}

// sendDatagram succeeds also when nobody receives it.
func (c *Card) sendDatagram(qp *queuePair, w request) (uint32, syndrome) {
	av, rest := parseAddressVector(w[segmentSize:])
	data, ok := c.segments(qp.pd, rest, localRead)
	if !ok {
		return 0, c.localFailure(qp, inSendOrWrite)
	}
	if peer := c.find(av); peer != nil && peer.receives() {
		header, flags := c.routeHeader(av, data.Len())
		if peer.receive(qp, w, append(pci.Pieces{header}, data...), uint32(grhSize+data.Len()), flags) == awaitsPage {
			return 0, awaitsPage
		}
	}
	return uint32(data.Len()), succeeded
}

func (qp *queuePair) hasReceive() bool {
	if srq := qp.card.srqs[qp.srq]; srq != nil {
		return srq.taken != uint16(srq.record.word(0))
	}
	return qp.receiveBytes > 0 && qp.received != uint16(qp.record.word(0))
}

// nextReceive returns the next receive's index, its domain and its segments.
func (qp *queuePair) nextReceive() (index uint16, pd uint32, segments []byte) {
	if srq := qp.card.srqs[qp.srq]; srq != nil {
		return srq.head, srq.pd, srq.headEntry()[segmentSize:]
	}
	return qp.received, qp.pd, qp.rings.At(uint64(qp.received)*qp.receiveStride%qp.receiveBytes, qp.receiveStride, false)
}

func (srq *sharedQueue) headEntry() []byte {
	return srq.ring.At(uint64(srq.head)*srq.stride%srq.ring.Size, srq.stride, false)
}

func (qp *queuePair) takeReceive() {
	srq := qp.card.srqs[qp.srq]
	if srq == nil {
		qp.received++
		return
	}
	srq.head, srq.taken = be.Uint16(srq.headEntry()[2:]), srq.taken+1
	if uint16(srq.record.word(0))-srq.taken < srq.limit {
		srq.limit = 0
		qp.card.raise(eventSRQLimit, qp.srq)
	}
}

// receive takes a message, and returns what its sender is told.
func (qp *queuePair) receive(from *queuePair, w request, data pci.Pieces, length, flags uint32) syndrome {
	if !qp.hasReceive() {
		return peerHasNoReceive
	}
	c := qp.card
	index, pd, segments := qp.nextReceive()
	if w.opcode() == opWriteImm {
		segments = nil
	}
	kind, queue := uint32(inReceive), qp.id
	if c.srqs[qp.srq] != nil {
		kind, queue = inSharedReceive, qp.srq
	}
	room, ok := c.segments(pd, segments, localWrite)
	if !ok && c.faultIn(from, kind, queue, index) {
		return awaitsPage
	}
	qp.takeReceive()
	carry(from.card, c, uint64(length))
	done := completion{
		opcode: cqeSend, index: index, qp: qp.id, user: qp.user, lid: from.card.lid, source: flags | from.id,
		immediate: w.immediate(), length: length, solicited: w.solicited(),
	}
	if from.service == serviceGSI {
		done.source = flags | 1
	}
	if qp.service == serviceGSI {
		done.immediate = defaultPKey
	}
	switch w.opcode() {
	case opWriteImm:
		done.opcode = cqeWriteImm
	case opSendImm:
		done.opcode = cqeSendImm
	case opSendInvalidate:
		done.opcode = cqeSendInvalidate
		c.invalidate(w.immediate())
	}
	told := succeeded
	switch {
	case !ok:
		done.syndrome, told = failedLocalAccess, failedRemotely
	case room.Len() < data.Len():
		done.syndrome, told = failedLength, failedRemoteRequest
	default:
		room.Fill(data)
	}
	if told != succeeded {
		done.opcode = cqeReceiveError
		qp.fail()
	}
	c.complete(qp.receiveCQ, done)
	return told
}
