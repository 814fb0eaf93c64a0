//go:build image

package drivers

import "golang.org/x/sys/unix"

// efa simulates drivers/infiniband/hw/efa.
type efa struct{ plainDevice }

const efaSubCQs = 2

func (efa) allocContext(c *call) {
	c.respond(struct {
		_, TakesUHW           uint32
		SubCQs, InlineSize    uint16
		MaxLLQSize            uint32
		MaxTXBatch, MinSendWR uint16
	}{TakesUHW: 3, SubCQs: efaSubCQs, InlineSize: 32, MaxLLQSize: 256 << 10, MaxTXBatch: 16, MinSendWR: 32})
}

func (efa) queryDevice(c *call) deviceAttr {
	const everyCapability = 1<<7 - 1
	c.respond(struct {
		_, MaxSendWR, MaxRecvWR uint32
		MaxSendSGE, MaxRecvSGE  uint16
		MaxRDMASize, Caps       uint32
	}{MaxSendWR: 4096, MaxRecvWR: 32768, MaxSendSGE: 2, MaxRecvSGE: 3, MaxRDMASize: 1 << 30, Caps: everyCapability})
	return deviceAttr{MaxQP: 256, MaxQPWR: 4096, MaxSGE: 2, MaxSGERead: 1, MaxCQE: 32768, Ports: 1}
}

var efaDoorbell = entry{length: pageSize, caching: uncached}

func (efa) createCQ(c *call, entries uint32) {
	cmd := request[struct {
		CompMask, EntrySize uint32
		SubCQs              uint16
	}](c)
	c.failIf(cmd.CompMask != 0 || cmd.SubCQs != efaSubCQs, unix.EINVAL)
	size := pageAlign(uint64(cmd.EntrySize * entries * efaSubCQs))
	c.respond(struct {
		CompMask, _           uint32
		Key, Size             uint64
		Index, DoorbellOffset uint32
		DoorbellKey           uint64
	}{
		CompMask: 1, Key: c.insert(0, entry{length: size, caching: cached, allocated: true}), Size: size,
		Index: c.object.number, DoorbellKey: c.insert(0, efaDoorbell),
	})
	c.respondEntries(entries)
}

func (efa) createQP(c *call, attr qpAttr) {
	cmd := request[struct{ CompMask, RQSize, SQSize, DriverType uint32 }](c)
	c.failIf(attr.kind == qpDriver && cmd.DriverType != 0, unix.EOPNOTSUPP)
	resp := struct {
		_, _, _, LLQOffset                                  uint32
		RQKey, RQSize, RQDoorbellKey, SQDoorbellKey, LLQKey uint64
		_                                                   [2]uint32
	}{LLQOffset: 2048, SQDoorbellKey: c.insert(0, efaDoorbell), RQSize: pageAlign(uint64(cmd.RQSize))}
	resp.LLQKey = c.insert(0, entry{length: pageAlign(uint64(cmd.SQSize + resp.LLQOffset)), caching: combining})
	if resp.RQSize != 0 {
		resp.RQDoorbellKey = c.insert(0, efaDoorbell)
		resp.RQKey = c.insert(0, entry{length: resp.RQSize, caching: cached, allocated: true})
	}
	c.respond(resp)
}

func (efa) method(c *call) {
	if c.kind != objectMR || c.method != driverNS {
		c.unexpected()
	}
	const everyID = 7
	c.lookUp(objectMR, c.attrs[driverNS].Data)
	c.out(driverNS+1, uint16(everyID))
	for id := range uint16(3) {
		c.out(driverNS+2+id, 11+id)
	}
}
