package cm

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// check reports the first of the refusals that is not nil, and returns its errno.
func (c *Channel) check(op abi.Op, refusals ...error) error {
	if err := cmp.Or(refusals...); err != nil {
		return c.container().Report("rdma_cm "+abi.Lookup(op).Name, err)
	}
	return nil
}

// ifSpecified leaves an address that the host has yet to choose to checkRoute.
func ifSpecified(addr netip.Addr, check func(netip.Addr) error) error {
	if !addr.IsValid() || addr.IsUnspecified() {
		return nil
	}
	return check(addr)
}

// checkAddresses tests those in a request, before the host so much as asks for a
// peer's link address.
func (c *Channel) checkAddresses(r *request) error {
	rules := c.container().Rules()
	var source, peer error
	if field := r.host.OfKind(abi.Local); field != nil {
		source = ifSpecified(abi.Sockaddr(field).Addr(), rules.CheckSource)
	}
	if field := r.host.OfKind(abi.Remote); field != nil {
		peer = rules.CheckPeer(abi.Sockaddr(field).Addr())
	}
	return c.check(r.Op, peer, source)
}

// checkRoute tests where the host has an id lead. For a connect request that is the
// path which the answer would take, whatever address the peer claims.
func (c *Channel) checkRoute(op abi.Op, id *id) error {
	rules := c.container().Rules()
	if !rules.RulesPaths() {
		return nil
	}
	r := aboutHostObject(abi.OpQueryRoute, id.host, abi.RouteSize)
	if err := c.do(r); err != nil {
		return err
	}
	route := r.Out
	refusals := []error{
		ifSpecified(abi.Sockaddr(route[abi.RouteDest:abi.RoutePaths]).Addr(), rules.CheckPeer),
		ifSpecified(abi.Sockaddr(route[abi.RouteSource:abi.RouteDest]).Addr(), rules.CheckSource),
		rules.CheckPKey(binary.BigEndian.Uint16(route[abi.RoutePKey:])),
	}
	switch {
	case id.device.IWARP:
	case abi.ByteOrder.Uint32(route[abi.RoutePaths:]) > 0:
		refusals = append(refusals,
			rules.CheckPeer(netip.AddrFrom16([16]byte(route[abi.RouteDestGID:]))),
			rules.CheckSource(netip.AddrFrom16([16]byte(route[abi.RouteSourceGID:]))),
			rules.CheckTrafficClass(route[abi.RouteTrafficClass]),
			rules.CheckServiceLevel(route[abi.RouteServiceLevel]))
	case op == abi.OpConnect:
		// The host says the same, unless a route arrives in between.
		return unix.EINVAL
	}
	return c.check(op, refusals...)
}

// throttle exempts reading events, and whatever lets go of something.
func (c *Channel) throttle(r *request) error {
	switch r.Op {
	case abi.OpGetEvent, abi.OpDestroyID, abi.OpLeaveMcast, abi.OpDisconnect:
		return nil
	default:
		return c.container().Throttle(r.task)
	}
}
