package rdmaproxy

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// peer is a destination: a GID, or else a LID.
type peer struct {
	gid netip.Addr
	lid uint16
}

func (p peer) String() string {
	if p.gid.IsValid() {
		return p.gid.String()
	}
	return fmt.Sprint("lid ", p.lid)
}

// peerSlot holds an object's place in the count of peers.
const peerSlot = driver.RegionSlot - 1

func (r *request) path(p abi.Param) abi.Path { return abi.ParsePath(r.verb.Op, r.sentBytes(p)) }

// checkPath holds a path against the container's rules.
func (r *request) checkPath(path abi.Path) error {
	rules := r.reach()
	if !path.Global {
		// The host drops the GID, so it must not vouch for the path.
		path.GID = netip.IPv6Unspecified()
	}
	if err := rules.CheckPeer(path.GID); err != nil {
		return err
	}
	return r.checkSender(path)
}

// checkSender is checkPath without the destination.
func (r *request) checkSender(path abi.Path) error {
	rules := r.reach()
	if path.Global {
		if err := rules.CheckTrafficClass(path.TrafficClass); err != nil {
			return err
		}
	}
	if err := rules.CheckServiceLevel(path.ServiceLevel); err != nil {
		return err
	}
	return r.checkSource(path)
}

// checkSource looks up the GID that is sent from. The host's table may change until
// the host has the path, and from then on keeps the index from being reused, so this
// runs both before and after the call.
func (r *request) checkSource(path abi.Path) error {
	rules := r.reach()
	// Linux compares the families of the two GIDs, but not for a group. A card that
	// sends from an IPv4 address takes the last four bytes as the destination.
	isGroup := rules.Peers != nil && path.GID.IsMulticast()
	if !rules.RulesSources() && !isGroup {
		return nil
	}
	source, err := r.file.container.config.Ports.GID(r.file.device.Name, path.Port, path.SourceIndex)
	if err != nil {
		return unix.EINVAL
	}
	if isGroup && source.Is4In6() != reach.PeerOf(path.GID).Is4() {
		return reach.Refuse(reach.ReasonPeers, "the group %v is not of the same family as the source %v", path.GID, source.Unmap())
	}
	return rules.CheckSource(source)
}

func (r *request) checkPKey(port uint8, index uint16) error {
	if r.reach().PKeys == nil {
		return nil
	}
	pkey, err := r.file.container.config.Ports.PKey(r.file.device.Name, port, index)
	if err != nil {
		return unix.EINVAL
	}
	return r.reach().CheckPKey(pkey)
}

// notePeer counts a path's destination for as long as the subject leads there.
func (r *request) notePeer(path abi.Path) {
	to := peer{lid: path.LID}
	if path.Global {
		to = peer{gid: reach.PeerOf(path.GID)}
	}
	s, peers := r.file.container.sandbox, r.file.deviceCounts.peers
	count := func(delta int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if peers[to] += delta; peers[to] == 0 {
			delete(peers, to)
		}
	}
	count(1)
	r.hold(holding{slot: peerSlot, release: func() { count(-1) }})
}
