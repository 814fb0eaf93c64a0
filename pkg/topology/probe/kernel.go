package probe

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// askOne is ask for a request that has one reply.
func askOne(cmd nldev.Command, body nldev.Builder) (nldev.Attrs, error) {
	replies, err := ask(cmd, 0, body)
	if err != nil {
		return nil, err
	}
	if len(replies) != 1 {
		return nil, fmt.Errorf("got %d replies, want 1", len(replies))
	}
	return replies[0], nil
}

// queryKernel returns what netlink tells of the calling thread's network
// namespace.
func queryKernel() (*topology.Description, error) {
	desc := &topology.Description{Version: topology.Version}
	system, err := askOne(nldev.CmdSysGet, nil)
	if errors.Is(err, ErrNoRDMA) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("asking the kernel for its RDMA settings: %w", err)
	}
	desc.Exclusive = system.U8(nldev.AttrNetnsMode) == 0

	replies, err := ask(nldev.CmdGet, unix.NLM_F_DUMP, nil)
	if err != nil {
		return nil, fmt.Errorf("listing RDMA devices: %w", err)
	}
	for _, reply := range replies {
		dev, err := queryDevice(reply)
		if errors.Is(err, unix.EINVAL) {
			// The device has left since the list was made, as happens all the
			// time on a node that hands devices to pods.
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("examining RDMA device %s: %w", dev.Name, err)
		}
		desc.Devices = append(desc.Devices, dev)
	}
	return desc, nil
}

// queryCM returns the rdma_cm node, or nil. Asking makes the kernel try to load
// rdma_ucm.
func queryCM() *topology.CharDev {
	reply, err := askOne(nldev.CmdGetChardev, nldev.Builder{}.Text(nldev.AttrChardevType, nldev.ChardevCM))
	if err != nil {
		return nil
	}
	cm := charDev(reply)
	return &cm
}

func queryDevice(attrs nldev.Attrs) (topology.Device, error) {
	dev := topology.Device{
		Name:         attrs.Text(nldev.AttrDevName),
		Index:        attrs.U32(nldev.AttrDevIndex),
		NodeGUID:     attrs.U64(nldev.AttrNodeGUID),
		SysImageGUID: attrs.U64(nldev.AttrSysImageGUID),
		NodeType:     attrs.U8(nldev.AttrNodeType),
		CapFlags:     attrs.U64(nldev.AttrCapFlags),
		Firmware:     attrs.Text(nldev.AttrFWVersion),
		Protocol:     attrs.Text(nldev.AttrProtocol),
	}
	handle := func() nldev.Builder { return nldev.Builder{}.U32(nldev.AttrDevIndex, dev.Index) }

	uverbs, err := askOne(nldev.CmdGetChardev, handle().Text(nldev.AttrChardevType, nldev.ChardevUverbs))
	switch {
	case err == nil:
		dev.Uverbs = charDev(uverbs)
		dev.HostUverbs = dev.Uverbs.Name
		dev.DriverID = topology.DriverID(uverbs.U32(nldev.AttrUverbsDriverID))
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EOPNOTSUPP):
		// ib_uverbs is not loaded, or the device is for the kernel alone.
	default:
		return dev, err
	}

	ports, err := ask(nldev.CmdPortGet, unix.NLM_F_DUMP, handle())
	for _, port := range ports {
		dev.Ports = append(dev.Ports, topology.Port{
			Number:       port.U32(nldev.AttrPortIndex),
			SubnetPrefix: port.U64(nldev.AttrSubnetPrefix),
			Netdev:       port.Text(nldev.AttrNetdevName),
			NetdevIndex:  port.U32(nldev.AttrNetdevIndex),
		})
	}
	return dev, err
}

func charDev(attrs nldev.Attrs) topology.CharDev {
	number := attrs.U64(nldev.AttrChardev)
	return topology.CharDev{
		Name:  attrs.Text(nldev.AttrChardevName),
		Major: unix.Major(number),
		Minor: unix.Minor(number),
		ABI:   attrs.U64(nldev.AttrChardevABI),
	}
}
