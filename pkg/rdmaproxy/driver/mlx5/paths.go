package mlx5

import (
	"bytes"
	"cmp"
	"net/netip"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// ahResponseSize is that of struct mlx5_ib_create_ah_resp, and macAt where it has the peer's address.
const ahResponseSize, macAt = 16, 4

// senderOf reads how a command would send. A card takes the class and the level from one member or
// another, by the kind of link and of GID. So under a rule, each gets the value that is checked.
func senderOf(rules *reach.Rules, command []byte, s firmware.Sender) abi.Path {
	path := abi.Path{
		Port: uint8(s.Port.Get(command)), SourceIndex: uint8(s.Source.Get(command)),
		TrafficClass: cmp.Or(uint8(s.TrafficClass.Get(command)), rules.ClassOf(uint8(s.DSCP.Get(command)))),
		ServiceLevel: uint8(cmp.Or(s.ServiceLevel.Get(command), s.Priority.Get(command))),
	}
	if rules.TrafficClasses != nil {
		s.TrafficClass.Put(command, uint64(path.TrafficClass))
		s.DSCP.Put(command, uint64(path.TrafficClass>>2))
	}
	if rules.ServiceLevels != nil {
		s.ServiceLevel.Put(command, uint64(path.ServiceLevel))
		s.Priority.Put(command, uint64(path.ServiceLevel))
	}
	return path
}

func pathOf(rules *reach.Rules, command []byte) abi.Path {
	path := senderOf(rules, command, firmware.QPSender)
	path.GID, path.LID = netip.AddrFrom16([16]byte(firmware.PeerGID.Bytes(command))), uint16(firmware.PeerLID.Get(command))
	// On RoCE the libraries leave the flag out.
	path.Global = firmware.Global.Get(command) != 0 || !path.GID.IsUnspecified()
	return path
}

func checkDCT(c driver.Call, command []byte) error {
	rules := c.Reach()
	path := senderOf(rules.Rules, command, firmware.DCTSender)
	path.Global = true
	return cmp.Or(rules.CheckDatagrams(), rules.CheckPKeyIndex(path.Port, uint16(firmware.DCTSender.PKeyIndex.Get(command))), rules.CheckSender(path))
}

// partitionOf returns a queue pair's port and P_Key index once a transition has succeeded.
func partitionOf(qp *driver.QP, command []byte) (port uint8, index uint16) {
	port, index = qp.Port, qp.PKeyIndex
	opcode, optional := firmware.Opcode.Get(command), firmware.Optional.Get(command)
	if given := uint8(firmware.QPSender.Port.Get(command)); opcode == firmware.ResetToInit || optional&firmware.OptPort != 0 || opcode == firmware.InitToRTR && given != 0 {
		port = given
	}
	if opcode == firmware.ResetToInit || optional&firmware.OptPKeyIndex != 0 {
		index = uint16(firmware.QPSender.PKeyIndex.Get(command))
	}
	return port, index
}

// checkTransition also holds for a queue pair that a verb has made.
func checkTransition(c driver.Call, command []byte) error {
	rules, qp := c.Reach(), c.QP()
	if !rules.RulesPaths() {
		return nil
	}
	if firmware.Opcode.Get(command) == firmware.RTSToRTS {
		return checkRetuning(c, command)
	}
	port, index := partitionOf(qp, command)
	// These are then true, whether or not the firmware reads them.
	firmware.QPSender.Port.Put(command, uint64(port))
	firmware.QPSender.PKeyIndex.Put(command, uint64(index))
	if err := rules.CheckPKeyIndex(port, index); err != nil || firmware.Opcode.Get(command) != firmware.InitToRTR {
		return err
	}
	path := pathOf(rules.Rules, command)
	if qp.Type == abi.QPTypeDriver && !path.Global {
		// A DC initiator names no peer here.
		return rules.CheckSender(path)
	}
	if err := rules.CheckPath(path); err != nil || rules.Peers == nil && !rules.RulesSources() {
		return err
	}
	// The host resolves the peer's link address, and keeps the source's index from being reused.
	answer, err := c.HoldPath(path, ahResponseSize)
	if err != nil {
		return err
	}
	if given := firmware.PeerMAC.Bytes(command); rules.Peers != nil && !bytes.Equal(given, answer[macAt:][:len(given)]) {
		return refusal.New(refusal.Peers, "%x is not the link address that leads to %v", given, path.GID.Unmap())
	}
	return rules.CheckSourceIndex(path)
}

// checkRetuning is for a queue pair that is connected already.
func checkRetuning(c driver.Call, command []byte) error {
	rules, optional := c.Reach(), firmware.Optional.Get(command)
	if optional&firmware.OptSource != 0 && (rules.Peers != nil || rules.RulesSources()) {
		return refusal.New(refusal.Sources, "under a rule, a connected queue pair cannot change its source")
	}
	if optional&firmware.OptDSCP == 0 {
		return nil
	}
	return rules.CheckTrafficClass(rules.ClassOf(uint8(firmware.QPSender.DSCP.Get(command))))
}

// states holds the state of the verbs that each transition leads to.
var states = map[uint64]uint8{
	firmware.ResetToInit: 1, firmware.InitToInit: 1, firmware.InitToRTR: 2, firmware.RTRToRTS: abi.QPStateRTS,
	firmware.ToError: abi.QPStateError, firmware.ToReset: abi.QPStateReset,
}

func recordTransition(c driver.Call, command []byte) {
	qp, opcode := c.QP(), firmware.Opcode.Get(command)
	qp.State = states[opcode]
	qp.Port, qp.PKeyIndex = partitionOf(qp, command)
	if opcode == firmware.InitToRTR || opcode == firmware.ToError || opcode == firmware.ToReset {
		c.Release(driver.PeerSlot)
		c.Release(driver.PathSlot)
	}
	if path := pathOf(new(reach.Rules), command); opcode == firmware.InitToRTR && (path.Global || path.LID != 0) {
		c.NotePeer(path)
	}
}
