package reach

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Ports reads the host's tables as they are now.
type Ports interface {
	GID(device string, port, index uint8) (netip.Addr, error)
	PKey(device string, port uint8, index uint16) (uint16, error)
}

// Checker holds paths on one device against the rules.
type Checker struct {
	*Rules
	Ports  Ports
	Device string
}

// CheckPath tests where packets would go, and how.
func (c Checker) CheckPath(path abi.Path) error {
	if !path.Global {
		// The host drops the GID, so it must not vouch for the path.
		path.GID = netip.IPv6Unspecified()
	}
	if err := c.CheckPeer(path.GID); err != nil {
		return err
	}
	return c.CheckSender(path)
}

// CheckSender is CheckPath without the destination.
func (c Checker) CheckSender(path abi.Path) error {
	if path.Global {
		if err := c.CheckTrafficClass(path.TrafficClass); err != nil {
			return err
		}
	}
	if err := c.CheckServiceLevel(path.ServiceLevel); err != nil {
		return err
	}
	return c.CheckSourceIndex(path)
}

// CheckSourceIndex looks up the GID that is sent from. The host's table may change until
// the host has the path, and from then on keeps the index from being reused, so this
// runs both before and after the call.
func (c Checker) CheckSourceIndex(path abi.Path) error {
	// Linux compares the families of the two GIDs, but not for a group. A card that
	// sends from an IPv4 address takes the last four bytes as the destination.
	isGroup := c.Peers != nil && path.GID.IsMulticast()
	if !c.RulesSources() && !isGroup {
		return nil
	}
	source, err := c.Ports.GID(c.Device, path.Port, path.SourceIndex)
	if err != nil {
		return unix.EINVAL
	}
	if isGroup && source.Is4In6() != addressOf(path.GID).Is4() {
		return refusal.New(refusal.Peers, "the group %v is not of the same family as the source %v", path.GID, source.Unmap())
	}
	return c.CheckSource(source)
}

// CheckPKeyIndex tests an entry of a port's table of partitions.
func (c Checker) CheckPKeyIndex(port uint8, index uint16) error {
	if c.PKeys == nil {
		return nil
	}
	pkey, err := c.Ports.PKey(c.Device, port, index)
	if err != nil {
		return unix.EINVAL
	}
	return c.CheckPKey(pkey)
}

// Peer is a destination: a GID, or else a LID.
type Peer struct {
	gid netip.Addr
	lid uint16
}

// PeerOf returns where a path leads.
func PeerOf(path abi.Path) Peer {
	if path.Global {
		return Peer{gid: addressOf(path.GID)}
	}
	return Peer{lid: path.LID}
}

func (p Peer) String() string {
	if p.gid.IsValid() {
		return p.gid.String()
	}
	return fmt.Sprint("lid ", p.lid)
}
