//go:build image

package drivers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

// These tests change the provider's requests into ones that no provider sends.

// target picks requests.
type target func(*message) bool

func method(kind, id uint16) target {
	return func(m *message) bool { return m.kind == kind && m.method == id }
}

func command(number uint32) target {
	return func(m *message) bool { return method(objectDevice, 0)(m) && decode[uint32](m.input(2)) == number }
}

func (is target) edit(change func(*session)) func(*session) bool {
	return func(s *session) bool {
		if is(s.current) {
			change(s)
		}
		return true
	}
}

// set overwrites part of an input.
func (is target) set(id uint16, offset uint64, value any) func(*session) bool {
	return is.edit(func(s *session) { s.overwrite(id, offset, value) })
}

// swallow keeps a queue from being destroyed, and reports no events for it.
func (is target) swallow(s *session) bool {
	if is(s.current) {
		resp := s.current.attrs[1]
		require.NoError(s.t, s.CopyOut(resp.Data, make([]byte, resp.Len)))
	}
	return !is(s.current)
}

func (s *session) overwrite(id uint16, offset uint64, value any) {
	attr := s.current.attrs[id]
	if attr.Len <= 8 {
		attr.Data = attr.at + 8
	}
	require.NoError(s.t, s.CopyOut(attr.Data+offset, encode(value)))
}

func cardNamed(t *testing.T, name string) card {
	for _, c := range cards {
		if c.name == name {
			return c
		}
	}
	t.Fatalf("there is no card %q", name)
	return card{}
}

var (
	createCQ, createQP   = method(objectCQ, 0), method(objectQP, 0)
	createSRQ, createWQ  = method(objectSRQ, 0), method(objectWQ, 0)
	registerMR, resizeCQ = command(cmdRegMR), command(cmdResizeCQ)
)

// The ids of the attributes that tests change.
const (
	attrCoreIn    = 0
	attrCQEntries = 1
	attrSRQMaxSGE = 6
	attrQPCap     = 8
	attrWQFlags   = 8
	attrQPType    = 9
)

func TestBadRequestFails(t *testing.T) {
	const e810, thor2, huge = "irdma E810", "bnxt_re 57608 on 6.12", ^uint32(0)
	for name, c := range map[string]struct {
		card, run string
		tamper    func(*session) bool
		want      unix.Errno
		// logged is part of the proxy's warning, if it has one.
		logged string
	}{
		"a CQ deeper than its ring":          {"mlx5", "cq", createCQ.set(attrCQEntries, 0, uint32(1000)), unix.EFAULT, "no access rights"},
		"a CQ too deep to size":              {"mlx5", "cq", createCQ.set(attrCQEntries, 0, huge), unix.EINVAL, ""},
		"an unmapped doorbell":               {"mlx5", "cq", createCQ.set(attrUHWIn, 8, uint64(pageSize)), unix.EFAULT, "no access rights"},
		"a resize to one-byte entries":       {"mlx5", "resize", resizeCQ.set(attrUHWIn, 8, uint16(1)), unix.EINVAL, ""},
		"a shift that overflows":             {"mlx5", "rc", createQP.set(attrUHWIn, 24, uint32(64)), unix.EINVAL, ""},
		"an SRQ entry too large to size":     {"mlx5", "srq", createSRQ.set(attrSRQMaxSGE, 0, huge), unix.EINVAL, ""},
		"a DC target of another type":        {"mlx5", "dc", createQP.set(attrQPType, 0, uint64(qpRC)), unix.EINVAL, "IBV_QPT_DRIVER"},
		"an RSS key for an XRC target":       {"mlx5", "rss", createQP.set(attrQPType, 0, uint64(qpXRCRecv)), unix.EINVAL, ""},
		"delay drop without CAP_SYS_RAWIO":   {"mlx5", "rss", createWQ.set(attrWQFlags, 0, uint32(4)), unix.EPERM, ""},
		"steering memory without capability": {"mlx5", "device_memory", method(objectDM, 0).set(driverNS+2, 0, uint64(1)), unix.EPERM, ""},
		"too many flow counters":             {"mlx5", "flow", command(cmdCreateFlow|extended).set(attrUHWIn, 16, huge), unix.EINVAL, ""},

		"an EFA CQ too deep to size": {"efa", "cq", createCQ.set(attrCQEntries, 0, huge), unix.EINVAL, ""},
		"an unknown EFA extension":   {"efa", "srd", createQP.set(attrUHWIn, 0, uint32(1)), unix.EINVAL, ""},

		"a CQ past its ring":             {e810, "cq", createCQ.set(attrCQEntries, 0, uint32(257)), unix.EINVAL, "larger than the ring"},
		"a resize past its ring":         {e810, "resize", resizeCQ.set(attrCoreIn, 12, uint32(257)), unix.EINVAL, "larger than the ring"},
		"a send queue past its ring":     {e810, "rc", createQP.set(attrQPCap, 0, uint32(128)), unix.EINVAL, "larger than the ring"},
		"a receive queue past its ring":  {e810, "rc", createQP.set(attrQPCap, 4, uint32(128)), unix.EINVAL, "larger than the ring"},
		"a read-only ring":               {e810, "cq", registerMR.set(attrCoreIn, 36, uint32(0)), unix.EINVAL, "writable"},
		"two rings with one iova":        {e810, "cq", registerMR.set(attrCoreIn, 24, uint64(pageSize)), unix.EINVAL, "registered already"},
		"a ring that is not registered":  {e810, "rc", createQP.set(attrUHWIn, 0, uint64(pageSize)), unix.ENODATA, ""},
		"a ring deregistered under a QP": {e810, "rc", method(objectQP, 1).swallow, unix.EBUSY, ""},
		"a ring deregistered under a CQ": {e810, "cq", method(objectCQ, 1).swallow, unix.EBUSY, ""},

		"a bnxt_re CQ deeper than its ring": {thor2, "cq", createCQ.set(attrCQEntries, 0, uint32(1000)), unix.EFAULT, "no access rights"},
		"too many send slots":               {thor2, "rc", createQP.set(attrUHWIn, 32, huge), unix.EINVAL, ""},
		"another's toggle page":             {thor2, "cq", method(driverNS+2, driverNS).set(driverNS+2, 0, uint32(999)), unix.EINVAL, ""},
		"queues sized by the application": {thor2, "rc", createQP.edit(func(s *session) {
			s.overwrite(attrUHWIn, 24, uint64(1))
			s.overwrite(attrUHWIn, 36, uint32(1))
		}), unix.EOPNOTSUPP, "sizes itself"},
	} {
		t.Run(name, func(t *testing.T) {
			su := setup{card: cardNamed(t, c.card), options: driver.Options{DEVX: driver.DEVXFull}, dropped: []int{unix.CAP_SYS_RAWIO}, tamper: c.tamper}
			o := su.run(t, "-once", c.run)
			assert.Contains(t, o.errnos, c.want)
			assert.Contains(t, strings.Join(o.log, "\n"), c.logged)
		})
	}
}

// In each of these the session checks that the proxy holds just what the kernel does.
func TestOddRequestKeepsTheBooks(t *testing.T) {
	for name, c := range map[string]struct {
		card, run string
		tamper    func(*session) bool
	}{
		"mlx5 keeps its ring in a resize to the same depth":   {"mlx5", "resize", resizeCQ.set(attrCoreIn, 12, uint32(6))},
		"irdma keeps its ring in a resize to one entry fewer": {"irdma E810", "resize", resizeCQ.set(attrCoreIn, 12, uint32(11))},
		"bnxt_re keeps both rings after a poll for nothing":   {"bnxt_re 57508", "resize", command(cmdPollCQ).set(attrCoreIn, 12, uint32(0))},
		"bnxt_re's provider leaves comp_mask unset":           {"bnxt_re 57608 on 7.3", "rc", createQP.set(attrUHWIn, 24, uint64(0x7ffd12345671))},
		"a umem's dma-buf is marked optional": {"mlx5", "devx", method(mlx5Umem, driverNS).edit(func(s *session) {
			if fd, ok := s.current.attrs[driverNS+6]; ok {
				require.NoError(s.t, s.CopyOut(fd.at+4, []byte{0}))
			}
		})},
	} {
		t.Run(name, func(t *testing.T) {
			o := setup{card: cardNamed(t, c.card), options: driver.Options{DEVX: driver.DEVXFull}, tamper: c.tamper}.run(t, "-once", c.run)
			assert.NoError(t, o.err, o.output)
		})
	}
}

// Linux 7.3 pins less of a Thor 2 send queue than 6.12, and the proxy cannot tell them apart.
func TestSendQueueMayEndWhereLinux73StopsPinning(t *testing.T) {
	thor2 := card{driver: bnxtREDriver, newDevice: func() device { return &bnxtRE{chip: chip57608, shortMSNRows: true, shortRing: true} }}
	o := setup{card: thor2, tamper: createQP.edit(func(s *session) {
		slots := decode[uint32](s.current.input(attrUHWIn)[32:])
		s.overwrite(attrUHWIn, 0, s.allocate(uint64(slots*16+roundupPowOfTwo(slots)*8)))
	})}.succeed(t, "rc")
	assert.Empty(t, o.log)
}

// Linux 6.12 would map the page that it has freed.
func TestTogglePageGoesWithItsQueue(t *testing.T) {
	var results []error
	probe := func(s *session) {
		for offset, e := range s.host.entries {
			// The first such page is the one for pacing.
			if e.readOnly && offset > 2*pageSize {
				permit, err := s.file.Map(offset, pageSize)
				if results = append(results, err); err == nil {
					permit.Close()
				}
			}
		}
	}
	beforeAndAfter := target(func(m *message) bool { return method(objectCQ, 1)(m) || method(objectPD, 0)(m) })
	setup{card: cardNamed(t, "bnxt_re 57608 on 6.12"), tamper: beforeAndAfter.edit(probe)}.succeed(t, "-once", "cq")
	assert.Equal(t, []error{nil, unix.EINVAL}, results)
}
