package mlx5

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	maxKeyEntries = 1 << 16
	// keyEntriesPerObject makes a key count once more for each page of the firmware's that its table takes.
	keyEntriesPerObject = 4096 / firmware.KeyEntrySize
)

// commandOf says whether a call carries a firmware command, and in which attribute. The answer is in the next.
func commandOf(c driver.Call) (method firmware.Method, attr uint16, ok bool) {
	switch v := c.Verb(); {
	case driver.Is(c, objectDEVX, methodCommand):
		return firmware.Other, ns, true
	case v.Op != abi.OpDriver || v.Object != objectDEVXObject || v.Method == methodDestroy:
		return 0, 0, false
	case v.Method == methodAlloc:
		return firmware.Create, ns + 1, true
	case v.Method == methodModify:
		return firmware.Modify, ns + 1, true
	}
	return firmware.Query, ns + 1, true
}

// prepareCommand gives the host a command that the filter has built, and checks what it means.
func (x *context) prepareCommand(c driver.Call, method firmware.Method, attr uint16) error {
	if x.options.DEVX == driver.DEVXFull {
		return nil
	}
	command := c.Host(attr)
	if err := firmware.Rebuild(command, c.Input(attr), method); err != nil {
		return err
	}
	switch firmware.Opcode.Get(command) {
	case firmware.CreateCQ:
		if _, told := x.eventQueues.Load(firmware.EventQueue.Get(command)); !told {
			return refusal.Invalid("CREATE_CQ names an event queue that DEVX_QUERY_EQN did not give")
		}
		const entry = 64
		return x.umems.useRings(c, command, firmware.CQRings, entry<<firmware.EntrySize.Get(command)<<firmware.LogCQSize.Get(command), true)
	case firmware.CreateRMP:
		return x.umems.useRings(c, command, firmware.RMPRings, 1<<firmware.LogRMPStride.Get(command)<<firmware.LogRMPSize.Get(command), false)
	case firmware.CreateQP:
		return x.prepareFirmwareQP(c, command)
	case firmware.CreateDCT:
		return checkDCT(c, command)
	case firmware.CreateKey:
		return prepareKey(c, command)
	case firmware.CreateObject:
		if kind := firmware.ObjectType.Get(command); kind != firmware.ReservedQPNs {
			return firmware.Refuse("the general object of type %#x is not allowed", kind)
		}
		return c.Count(1<<firmware.LogRange.Get(command) - 1)
	case firmware.ResetToInit, firmware.InitToInit, firmware.InitToRTR, firmware.RTSToRTS:
		return checkTransition(c, command)
	}
	return nil
}

func (x *context) prepareFirmwareQP(c driver.Call, command []byte) error {
	switch service := firmware.Service.Get(command); service {
	case firmware.ServiceRC:
	case firmware.ServiceDCI:
		if err := c.Reach().CheckDatagrams(); err != nil {
			return err
		}
	default:
		return firmware.Refuse("CREATE_QP makes only RC queue pairs and DC initiators, not the service type %d", service)
	}
	var size uint64
	if firmware.NoSendQueue.Get(command) == 0 {
		size = sendBlockSize << firmware.LogSendQueue.Get(command)
	}
	if firmware.ReceiveType.Get(command) == firmware.OwnReceives {
		size += segmentSize << firmware.LogReceiveStride.Get(command) << firmware.LogReceiveQueue.Get(command)
	} else if firmware.RecordMode.Get(command) == firmware.NoRecord && firmware.QPRings.RecordUmem.Get(command) == 0 {
		return x.umems.use(c, firmware.QPRings.Umem.Get(command), firmware.QPRings.Offset.Get(command), size, false)
	}
	return x.umems.useRings(c, command, firmware.QPRings, size, false)
}

// prepareKey allows a key that only names other keys, whose pages are pinned for them.
func prepareKey(c driver.Call, command []byte) error {
	size, given := firmware.KeyTableSize.Get(command), firmware.KeyEntriesGiven.Get(command)
	switch mode := firmware.KeyMode.Get(command); {
	case mode != firmware.ModeKLM && mode != firmware.ModeKSM:
		return firmware.Refuse("CREATE_MKEY makes only indirect keys")
	case size > maxKeyEntries || given > size || firmware.ContextSize+given*firmware.KeyEntrySize > uint64(len(command)):
		return refusal.Invalid("CREATE_MKEY gives %d of %d entries in %d bytes, and a table has at most %d", given, size, len(command), maxKeyEntries)
	}
	return c.Count(size / keyEntriesPerObject)
}

// finishCommand records what the firmware has done, whether or not the command was filtered.
func (x *context) finishCommand(c driver.Call, attr uint16) {
	command, answer := c.Host(attr), c.Host(attr+1)
	switch opcode := firmware.Opcode.Get(command); opcode {
	case firmware.CreateCQ, firmware.CreateRMP:
		c.SetLife(driver.Life{Rank: driver.Queues})
	case firmware.CreateDCT:
		c.SetLife(driver.Life{Rank: driver.Endpoints})
		c.NoteQP(uint32(firmware.Number.Get(answer)))
	case firmware.CreateQP:
		if firmware.Service.Get(command) == firmware.ServiceDCI {
			c.QP().Type = abi.QPTypeDriver
		}
		c.SetLife(driver.Life{Rank: driver.Endpoints, Stop: stopRequest(firmware.Number.Get(answer))})
		c.NoteQP(uint32(firmware.Number.Get(answer)))
	case firmware.ResetToInit, firmware.InitToInit, firmware.InitToRTR, firmware.RTRToRTS, firmware.ToError, firmware.ToReset:
		if driver.Is(c, objectDEVXObject, methodModify) {
			recordTransition(c, command)
		}
	}
	if x.options.DEVX == driver.DEVXFiltered && driver.Is(c, objectDEVX, methodCommand) {
		firmware.Censor(answer, command, c.Reach().CheckDatagrams() != nil)
	}
}

func stopRequest(qpn uint64) *driver.Request {
	command := make([]byte, firmware.HeaderSize)
	firmware.Opcode.Put(command, firmware.ToError)
	firmware.Number.Put(command, qpn)
	return &driver.Request{Object: objectDEVXObject, Method: methodModify, Inputs: map[uint16][]byte{ns + 1: command}}
}
