package cm

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

const (
	// firstOpenPort is Linux's PROT_SOCK.
	firstOpenPort = 1024
	// maxBacklog is the default of Linux's net.rdma_ucm.max_backlog.
	maxBacklog = 1024
	// freeBacklog is what a listener gets even when Limits.Backlog is spent.
	freeBacklog = 4
	// maxPaths is well above the six records that describe any route.
	maxPaths = 64
)

// checkPort asks the task for the capability that the host asks of the Sentry.
func (c *Channel) checkPort(r *request) error {
	port := abi.Sockaddr(r.host.OfKind(abi.Local)).Port()
	if port != 0 && port < firstOpenPort && !r.task.MayBindLowPort() {
		return c.refuse(r.Op, unix.EACCES, "port %d needs CAP_NET_BIND_SERVICE", port)
	}
	return nil
}

// vetBinding vets an id that the host may just have bound. If the host does not
// say where to, the id is evicted all the same: LISTEN relies on this check.
func (c *Channel) vetBinding(op abi.Op, id *id) error {
	err := c.findDevice(id)
	if err == nil {
		return nil
	}
	c.evict(id)
	if errors.Is(err, errStranger) {
		return c.refuseStranger(op)
	}
	return err
}

func (c *Channel) bind(r *request, id *id) error {
	if err := c.checkPort(r); err != nil {
		return err
	}
	if err := c.do(r.host); err != nil {
		return err
	}
	if err := c.vetBinding(r.Op, id); err != nil {
		return err
	}
	id.bound = r.host
	return nil
}

func (c *Channel) resolve(r *request, id *id) error {
	if err := c.checkPort(r); err != nil {
		return err
	}
	err := c.doForEvent(r.host, id)
	if err == nil {
		id.resolving++
	}
	// A resolution that fails can still have bound its source address. One that
	// succeeds learns of an eviction from its event, however soon it finished.
	_ = c.vetBinding(r.Op, id)
	return err
}

// doForEvent sends a command that the host answers with an event. Linux neither
// limits nor charges the memory of unread events.
func (c *Channel) doForEvent(r HostRequest, id *id) error {
	if err := c.take(r.Op, account.CMEvents); err != nil {
		return err
	}
	if err := c.do(r); err != nil {
		c.give(account.CMEvents, 1)
		return err
	}
	id.owed++
	return nil
}

func (c *Channel) listen(r *request, id *id) error {
	if id.listening {
		// The host says the same, but refills the backlog first.
		return unix.EINVAL
	}
	want := r.u32("backlog")
	if want == 0 || want > maxBacklog {
		want = maxBacklog
	}
	free := min(int(want), freeBacklog)
	charged := int(c.proxy.sandbox.TakeUpTo(account.CMBacklog, uint64(int(want)-free)))
	abi.ByteOrder.PutUint32(r.host.Named("backlog"), uint32(free+charged))
	if err := c.do(r.host); err != nil {
		c.give(account.CMBacklog, charged)
		return err
	}
	id.listening, id.backlog = true, charged
	return nil
}

// connect serves CONNECT and ACCEPT.
func (c *Channel) connect(r *request, id *id) error {
	param := r.host.Named("conn_param")
	valid := param[abi.ConnValid] != 0
	if valid && id.device.IWARP {
		// An iWARP host takes over the queue pair without asking whose it is.
		qpn := abi.ByteOrder.Uint32(param[abi.ConnQPNum:]) & abi.QPNumMask
		if !id.device.OwnsQP(qpn) {
			return c.refuse(r.Op, unix.EINVAL, "queue pair %d is not the container's", qpn)
		}
	}
	if err := c.checkRoute(r.Op, id); err != nil {
		return err
	}
	cookie := r.host.OfKind(abi.Cookie)
	if cookie != nil {
		abi.ByteOrder.PutUint64(cookie, uint64(id.number))
	}
	if err := c.do(r.host); err != nil {
		return err
	}
	if cookie != nil && valid {
		id.uid = r.uid
	}
	return nil
}

// query serves QUERY and QUERY_ROUTE.
func (c *Channel) query(r *request, id *id) error {
	size, recordSize := abi.RouteSize, 0
	if r.Op == abi.OpQuery {
		switch r.u32("option") {
		case abi.QueryAddr, abi.QueryGID:
			if r.out < abi.AddrMinSize {
				return unix.ENOSPC
			}
			size = abi.AddrSize
		case abi.QueryPath:
			size, recordSize = r.out, abi.PathSize
		case abi.QueryIBService:
			size, recordSize = r.out, abi.IBServiceSize
		default:
			return unix.ENOSYS
		}
	}
	r.host.Out = make([]byte, size)
	if err := c.do(r.host); err != nil {
		return err
	}
	if err := c.vet(r.Op, id); err != nil {
		return err
	}
	if id.device != nil && recordSize == 0 {
		c.showIndex(r, id)
	}
	if recordSize != 0 {
		records := min(int(abi.ByteOrder.Uint32(r.host.Out)), (size-abi.ListHeadSize)/recordSize)
		size = abi.ListHeadSize + records*recordSize
	}
	return r.reply(r.host.Out[:size])
}

// showIndex replaces the host's index of a device, where the response has one.
func (c *Channel) showIndex(r *request, id *id) {
	at := abi.RouteDeviceIndex
	if r.Op == abi.OpQuery {
		at = abi.AddrDeviceIndex
	}
	if abi.ByteOrder.Uint32(r.host.Out[at:]) == id.device.index {
		abi.ByteOrder.PutUint32(r.host.Out[at:], id.device.ShownIndex)
	}
}

func (c *Channel) initQPAttr(r *request) error {
	r.host.Out = make([]byte, abi.QPAttrSize)
	if err := c.do(r.host); err != nil {
		return err
	}
	return r.reply(r.host.Out)
}

var idOptionSizes = [...]uint32{
	abi.OptionTOS:        1,
	abi.OptionReuseAddr:  4,
	abi.OptionAFOnly:     4,
	abi.OptionAckTimeout: 1,
}

func (c *Channel) setOption(r *request, id *id) error {
	level, name, size := r.u32("level"), r.u32("optname"), r.u32("optlen")
	switch {
	case level == abi.LevelID && name < uint32(len(idOptionSizes)):
		if size != idOptionSizes[name] {
			return unix.EINVAL
		}
	case level == abi.LevelIB && name == abi.OptionIBPath:
		if size == 0 || size%abi.PathSize != 0 {
			return unix.EINVAL
		}
		if size > maxPaths*abi.PathSize {
			return c.refuse(r.Op, unix.EOPNOTSUPP, "more than %d path records", maxPaths)
		}
	default:
		return unix.ENOSYS
	}
	r.host.Option = make([]byte, size)
	if err := r.task.CopyIn(r.pointer, r.host.Option); err != nil {
		return err
	}

	if level == abi.LevelIB {
		if err := c.requireDevice(r.Op, id); err != nil {
			return err
		}
		return c.doForEvent(r.host, id)
	}
	if name == abi.OptionTOS {
		if err := c.check(r.Op, c.container().Rules().CheckTrafficClass(r.host.Option[0])); err != nil {
			return err
		}
	}
	if err := c.do(r.host); err != nil {
		return err
	}
	id.options[name] = r.host
	return nil
}
