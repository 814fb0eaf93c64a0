package netlink

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// stateChanging names the commands that would alter the host's devices.
var stateChanging = map[nldev.Command]string{
	2: "SET", 3: "NEWLINK", 4: "DELLINK", 7: "SYS_SET", 16: "STAT_SET", 18: "STAT_DEL",
	26: "NEWDEV", 27: "DELDEV", 30: "FRMR_POOLS_SET",
}

// hostWide names the queries that the Sentry cannot answer for one container.
var hostWide = map[nldev.Command]string{
	11: "RES_CM_ID_GET", 19: "RES_QP_GET_RAW", 20: "RES_CQ_GET_RAW", 21: "RES_MR_GET_RAW",
	24: "STAT_GET_STATUS", 25: "RES_SRQ_GET_RAW", 29: "FRMR_POOLS_GET",
}

// caller is what the container that asks may see.
type caller struct {
	view     *topology.View
	contexts func(*topology.Device) []uverbs.Context
}

// refusal is a request that Linux might have served.
type refusal struct {
	errno   unix.Errno
	command string
	reason  string
}

func (r *refusal) Error() string { return r.command + ": " + r.reason }
func (r *refusal) Unwrap() error { return r.errno }

// reply is the answer to one request.
type reply struct {
	command nldev.Command
	bodies  []nldev.Builder

	// dump is whether the bodies form a multipart message.
	dump bool
}

func single(command nldev.Command, body nldev.Builder) (reply, error) {
	return reply{command: command, bodies: []nldev.Builder{body}}, nil
}

// answer serves one request. An error is, or wraps, a unix.Errno.
func (c caller) answer(messageType, flags uint16, body []byte) (reply, error) {
	view := c.view
	client, command := nldev.SplitType(messageType)
	if client != nldev.Client {
		return reply{}, unix.EINVAL
	}
	if name, ok := stateChanging[command]; ok {
		return reply{}, &refusal{unix.EPERM, name, "a sandbox may not change the host's devices"}
	}
	if name, ok := hostWide[command]; ok {
		return reply{}, &refusal{unix.EOPNOTSUPP, name, "it would show other users of the device; use `runsc rdma stats` on the host"}
	}
	attrs := nldev.Parse(body)
	for _, index := range []nldev.Attr{nldev.AttrDevIndex, nldev.AttrPortIndex} {
		if attrs.Has(index) && len(attrs[index]) < 4 {
			return reply{}, unix.EINVAL
		}
	}
	var dev *topology.Device
	if attrs.Has(nldev.AttrDevIndex) {
		dev = view.DeviceShownAs(attrs.U32(nldev.AttrDevIndex))
	}

	dump := flags&unix.NLM_F_DUMP != 0
	describe := map[nldev.Command]func(*topology.Device) nldev.Builder{
		nldev.CmdGet:        func(dev *topology.Device) nldev.Builder { return deviceInfo(view, dev) },
		nldev.CmdSummaryGet: c.summary,
	}[command]
	listed, port := slices.IndexFunc(listings, func(l listing) bool { return l.command == command }), attrs.U32(nldev.AttrPortIndex)
	switch {
	case describe != nil && dump:
		r := reply{command: command, dump: true}
		for i := range view.Devices {
			r.bodies = append(r.bodies, describe(&view.Devices[i]))
		}
		return r, nil
	case describe != nil && dev != nil:
		return single(command, describe(dev))
	case listed >= 0 && dev != nil && dump:
		return c.list(listings[listed], dev, port)
	case command == nldev.CmdStatGet && dump:
		// No queue pair of the container's is bound to a counter.
		return reply{command: command, dump: true}, nil
	case command == nldev.CmdStatGet && dev != nil && dev.Port(port) != nil && !attrs.Has(nldev.AttrStatResource):
		return counters(view, dev, dev.Port(port))
	case command == nldev.CmdPortGet && dev != nil && dump:
		return allPorts(view, dev)
	case command == nldev.CmdPortGet && dev != nil:
		return onePort(view, dev, attrs)
	case command == nldev.CmdSysGet && !dump:
		return single(command, systemInfo(view))
	case command == nldev.CmdGetChardev && !dump:
		return charDev(view, dev, attrs)
	}
	return reply{}, unix.EINVAL
}

func handle(view *topology.View, dev *topology.Device) nldev.Builder {
	return nldev.Builder{}.U32(nldev.AttrDevIndex, view.ShownIndex(dev.Index)).Text(nldev.AttrDevName, dev.Name)
}

func deviceInfo(view *topology.View, dev *topology.Device) nldev.Builder {
	var lastPort uint32
	for _, port := range dev.Ports {
		lastPort = max(lastPort, port.Number)
	}
	b := handle(view, dev).U32(nldev.AttrPortIndex, lastPort).U64(nldev.AttrCapFlags, dev.CapFlags&^capOnDemandPaging)
	if dev.Firmware != "" {
		b = b.Text(nldev.AttrFWVersion, dev.Firmware)
	}
	b = b.U64(nldev.AttrNodeGUID, dev.NodeGUID).U64(nldev.AttrSysImageGUID, dev.SysImageGUID).U8(nldev.AttrNodeType, dev.NodeType)
	if dev.Protocol != "" {
		b = b.Text(nldev.AttrProtocol, dev.Protocol)
	}
	return b
}

// capOnDemandPaging is the device flag with which Linux before 5.19 offers
// on-demand paging, which the proxy refuses.
const capOnDemandPaging = 1 << 31

func allPorts(view *topology.View, dev *topology.Device) (reply, error) {
	r := reply{command: nldev.CmdPortGet, dump: true}
	for i := range dev.Ports {
		body, err := portInfo(view, dev, &dev.Ports[i])
		if err != nil {
			return reply{}, err
		}
		r.bodies = append(r.bodies, body)
	}
	return r, nil
}

func onePort(view *topology.View, dev *topology.Device, attrs nldev.Attrs) (reply, error) {
	port := dev.Port(attrs.U32(nldev.AttrPortIndex))
	if port == nil || !attrs.Has(nldev.AttrPortIndex) {
		return reply{}, unix.EINVAL
	}
	body, err := portInfo(view, dev, port)
	if err != nil {
		return reply{}, err
	}
	// Linux answers this request with the type of a device query.
	return single(nldev.CmdGet, body)
}

func portInfo(view *topology.View, dev *topology.Device, port *topology.Port) (nldev.Builder, error) {
	status, err := view.PortStatus(dev, port)
	if err != nil {
		// A driver may fail with an errno that has no name outside the kernel.
		return nil, unix.ENODEV
	}
	b := handle(view, dev).U32(nldev.AttrPortIndex, port.Number)
	if port.InfiniBand() {
		b = b.U64(nldev.AttrCapFlags, uint64(status.CapFlags)).U64(nldev.AttrSubnetPrefix, port.SubnetPrefix).
			U32(nldev.AttrLID, status.LID).U32(nldev.AttrSMLID, status.SMLID).U8(nldev.AttrLMC, status.LMC)
	}
	b = b.U8(nldev.AttrPortState, uint8(status.State)).U8(nldev.AttrPortPhysState, status.PhysState)
	if port.Netdev != "" {
		b = b.U32(nldev.AttrNetdevIndex, port.NetdevIndex).Text(nldev.AttrNetdevName, port.Netdev)
	}
	return b, nil
}

func systemInfo(view *topology.View) nldev.Builder {
	shared := uint8(1)
	if view.Exclusive {
		shared = 0
	}
	// gVisor's fork gives the child a copy of each pinned page.
	return nldev.Builder{}.U8(nldev.AttrNetnsMode, shared).U8(nldev.AttrCopyOnFork, 1)
}

func charDev(view *topology.View, dev *topology.Device, attrs nldev.Attrs) (reply, error) {
	hasPort := attrs.Has(nldev.AttrPortIndex)
	if len(attrs[nldev.AttrChardevType]) == 0 ||
		dev == nil && (hasPort || attrs.Has(nldev.AttrDevIndex)) ||
		hasPort && dev.Port(attrs.U32(nldev.AttrPortIndex)) == nil {
		return reply{}, unix.EINVAL
	}
	var (
		node *topology.CharDev
		b    nldev.Builder
	)
	switch kind := attrs.Text(nldev.AttrChardevType); {
	case kind == nldev.ChardevUverbs && dev == nil:
		return reply{}, unix.EOPNOTSUPP
	case kind == nldev.ChardevUverbs && hasPort:
		return reply{}, unix.EINVAL
	case kind == nldev.ChardevUverbs:
		node, b = &dev.Uverbs, b.U32(nldev.AttrUverbsDriverID, uint32(dev.DriverID))
	case kind == nldev.ChardevCM && view.CM != nil && dev != nil:
		return reply{}, unix.EOPNOTSUPP
	case kind == nldev.ChardevCM && view.CM != nil:
		node = view.CM
	default:
		return reply{}, unix.ENOENT
	}
	return single(nldev.CmdGetChardev,
		b.U64(nldev.AttrChardev, unix.Mkdev(node.Major, node.Minor)).U64(nldev.AttrChardevABI, node.ABI).Text(nldev.AttrChardevName, node.Name))
}
