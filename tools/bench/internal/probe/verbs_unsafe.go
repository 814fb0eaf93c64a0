package probe

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Constants of <infiniband/verbs.h>.
const (
	accessReadWrite = 7 // local write, remote write and remote read
	qpTypeRC        = 2
	mtu1024         = 3

	stateInit = 1
	stateRTR  = 2
	stateRTS  = 3

	attrState           = 1 << 0
	attrAccessFlags     = 1 << 3
	attrPKeyIndex       = 1 << 4
	attrPort            = 1 << 5
	attrAV              = 1 << 7
	attrPathMTU         = 1 << 8
	attrTimeout         = 1 << 9
	attrRetryCount      = 1 << 10
	attrRNRRetry        = 1 << 11
	attrRQPSN           = 1 << 12
	attrMaxRdAtomic     = 1 << 13
	attrMinRNRTimer     = 1 << 15
	attrSQPSN           = 1 << 16
	attrMaxDestRdAtomic = 1 << 17
	attrDestQPN         = 1 << 20
)

// qpInitAttr is struct ibv_qp_init_attr.
type qpInitAttr struct {
	_                      uintptr
	sendCQ, recvCQ         uintptr
	_                      uintptr
	maxSendWR, maxRecvWR   uint32
	maxSendSGE, maxRecvSGE uint32
	_                      uint32
	qpType                 uint32
	_                      int32
}

const queueDepth = 16

func rcInitAttr(cq uintptr) *qpInitAttr {
	return &qpInitAttr{sendCQ: cq, recvCQ: cq, maxSendWR: queueDepth, maxRecvWR: queueDepth, maxSendSGE: 1, maxRecvSGE: 1, qpType: qpTypeRC}
}

// qpHead is the start of struct ibv_qp.
type qpHead struct {
	_      [52]byte
	number uint32
}

// qpAttr is struct ibv_qp_attr.
type qpAttr struct {
	state, _, pathMTU   uint32
	_                   [4]uint32
	destQPN, access     uint32
	_                   [20]byte
	av                  ahAttr
	_                   [38]byte
	maxRdAtomic         uint8
	maxDestRdAtomic     uint8
	minRNRTimer, port   uint8
	timeout, retryCount uint8
	rnrRetry            uint8
	_                   [11]byte
}

// ahAttr is struct ibv_ah_attr.
type ahAttr struct {
	gid                [16]byte
	_                  uint32
	gidIndex, hopLimit uint8
	_                  uint16
	lid                uint16
	_                  [3]byte
	isGlobal, port     uint8
	_                  uint8
}

// device is an open RDMA device with a protection domain. It stays open until
// the probe exits.
type device struct {
	context, pd uintptr

	allocPD, deallocPD, regMR, deregMR function
	createCQ, destroyCQ                function
	createQP, modifyQP, destroyQP      function
}

func openDevice(name string) (*device, error) {
	lib, err := openLibrary("libibverbs.so.1", "rdma-core")
	if err != nil {
		return nil, err
	}
	d := &device{
		allocPD: lib.function("ibv_alloc_pd"), deallocPD: lib.function("ibv_dealloc_pd"),
		regMR: lib.function("ibv_reg_mr"), deregMR: lib.function("ibv_dereg_mr"),
		createCQ: lib.function("ibv_create_cq"), destroyCQ: lib.function("ibv_destroy_cq"),
		createQP: lib.function("ibv_create_qp"), modifyQP: lib.function("ibv_modify_qp"), destroyQP: lib.function("ibv_destroy_qp"),
	}
	getList, freeList := lib.function("ibv_get_device_list"), lib.function("ibv_free_device_list")
	getName, open := lib.function("ibv_get_device_name"), lib.function("ibv_open_device")
	if lib.err != nil {
		return nil, lib.err
	}

	var count int32
	list, err := getList.pointer(uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return nil, err
	}
	defer freeList.void(list)
	for _, candidate := range unsafe.Slice(foreign[uintptr](list), count) {
		cName, err := getName.pointer(candidate)
		if err != nil {
			return nil, err
		}
		if unix.BytePtrToString(foreign[byte](cName)) != name {
			continue
		}
		if d.context, err = open.pointer(candidate); err != nil {
			return nil, err
		}
		d.pd, err = d.allocPD.pointer(d.context)
		return d, err
	}
	return nil, fmt.Errorf("libibverbs does not see %s in the container", name)
}

func (d *device) pdCycle() cycle { return cycle{d.allocPD, d.deallocPD, [4]uintptr{d.context}} }

func (d *device) regionCycle(buffer []byte) cycle {
	return cycle{d.regMR, d.deregMR, [4]uintptr{d.pd, address(buffer), uintptr(len(buffer)), accessReadWrite}}
}

func (d *device) register(buffer []byte) (mr uintptr, err error) {
	c := d.regionCycle(buffer)
	return c.create.pointer(c.args[:]...)
}

func (d *device) deregister(mr uintptr) error {
	return d.deregMR.status(mr)
}

// connectQPs times making a completion queue and two queue pairs, and bringing
// both to the ready-to-send state, each with the other as its peer.
func (d *device) connectQPs(port Port) (elapsed time.Duration, err error) {
	start := time.Now()
	cq, err := d.createCQ.pointer(d.context, 4*queueDepth, 0, 0, 0)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, d.destroyCQ.status(cq)) }()
	var qps [2]uintptr
	for i := range qps {
		if qps[i], err = d.createQP.pointer(d.pd, uintptr(unsafe.Pointer(rcInitAttr(cq)))); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, d.destroyQP.status(qps[i])) }()
	}
	for i, qp := range qps {
		if err := d.connect(qp, foreign[qpHead](qps[1-i]).number, port); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}

// manyQPs times threads that each make queue pairs, and connect every one to itself.
func (d *device) manyQPs(port Port, threads, each int) (elapsed time.Duration, err error) {
	cq, err := d.createCQ.pointer(d.context, 4*queueDepth, 0, 0, 0)
	if err != nil {
		return 0, err
	}
	qps, errs := make([][]uintptr, threads), make([]error, threads)
	var working sync.WaitGroup
	start := time.Now()
	for i := range threads {
		working.Go(func() { qps[i], errs[i] = d.loopedQPs(cq, port, each) })
	}
	working.Wait()
	elapsed = time.Since(start)
	for _, qp := range slices.Concat(qps...) {
		errs = append(errs, d.destroyQP.status(qp))
	}
	return elapsed, cmp.Or(append(errs, d.destroyCQ.status(cq))...)
}

// loopedQPs returns the queue pairs that it made, also with an error.
func (d *device) loopedQPs(cq uintptr, port Port, n int) (qps []uintptr, err error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	attr := rcInitAttr(cq)
	pinner.Pin(attr)
	create := call{entry: d.createQP.entry, args: [3]uintptr{d.pd, uintptr(unsafe.Pointer(attr))}}
	var moves []call
	for _, c := range runBatch(slices.Repeat([]call{create}, n)) {
		if c.result != 0 {
			qps = append(qps, c.result)
			moves = append(moves, d.moves(c.result, foreign[qpHead](c.result).number, port, &pinner)...)
		}
	}
	if len(qps) < n {
		return qps, fmt.Errorf("%s: made only %d of %d queue pairs", d.createQP.name, len(qps), n)
	}
	return qps, d.move(moves)
}

func (d *device) connect(qp uintptr, peer uint32, port Port) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	return d.move(d.moves(qp, peer, port, &pinner))
}

func (d *device) move(moves []call) error {
	for _, c := range runBatch(moves) {
		if code := int32(c.result); code != 0 {
			return fmt.Errorf("%s: %w", d.modifyQP.name, syscall.Errno(code))
		}
	}
	return nil
}

// moves returns the calls that connect a queue pair.
func (d *device) moves(qp uintptr, peer uint32, port Port, pinner *runtime.Pinner) (calls []call) {
	attr := qpAttr{
		port: uint8(port.Number), access: accessReadWrite, pathMTU: mtu1024, destQPN: peer,
		av:          ahAttr{gid: port.GID, gidIndex: uint8(port.GIDIndex), hopLimit: 1, lid: port.LID, port: uint8(port.Number)},
		maxRdAtomic: 1, maxDestRdAtomic: 1, minRNRTimer: 12, timeout: 14, retryCount: 7, rnrRetry: 7,
	}
	if port.Ethernet {
		attr.av.isGlobal = 1
	}
	for _, move := range []struct {
		state uint32
		mask  uintptr
	}{
		{stateInit, attrPKeyIndex | attrPort | attrAccessFlags},
		{stateRTR, attrAV | attrPathMTU | attrDestQPN | attrRQPSN | attrMaxDestRdAtomic | attrMinRNRTimer},
		{stateRTS, attrTimeout | attrRetryCount | attrRNRRetry | attrSQPSN | attrMaxRdAtomic},
	} {
		own := attr
		own.state = move.state
		pinner.Pin(&own)
		calls = append(calls, call{entry: d.modifyQP.entry, args: [3]uintptr{qp, uintptr(unsafe.Pointer(&own)), attrState | move.mask}})
	}
	return calls
}
