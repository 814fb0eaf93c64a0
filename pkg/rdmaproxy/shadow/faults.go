package shadow

import (
	"encoding/binary"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// These are from linux/userfaultfd.h.
const (
	newFaultFile, faultAPI, faultRegister, faultWake = 0xaa00, 0xc018aa3f, 0xc020aa00, 0x8010aa02

	faultAPIVersion, modeMissing = 0xaa, 1
	reportSize, addressAt        = 32, 16
	rangeSize                    = 16
)

// Patience is how long a shadow waits for the Sentry to settle a fault. It then ends, which frees
// the card's worker even if the Sentry is stopped, or is dying with a queue that waits for that worker.
const Patience = 5 * time.Second

// writeListener writes the loop of the thread that reports a fault, and wakes it when told.
func writeListener(l *list, end uint64) (first uint64) {
	report, settled := l.data(make([]byte, reportSize)), l.data(make([]byte, rangeSize))
	first = l.call(unix.SYS_READ, fdFaults, report, reportSize)
	l.call(unix.SYS_WRITE, fdReports, report, reportSize)
	wait := l.call(unix.SYS_READ, fdReports, settled, rangeSize)
	l.call(unix.SYS_IOCTL, fdFaults, faultWake, settled)
	l.goTo(first)
	l.set(wait, wordOnZero, end)
	return first
}

// SetFaultDevice gives the template the host's /dev/userfaultfd, which the caller may then close.
func (t *Template) SetFaultDevice(fd int) error {
	c := t.newLending()
	c.call(unix.SYS_DUP3, fdLent, fdFaultDevice)
	err := t.run(c, fd)
	if err == nil {
		t.hasFaultDevice.Store(true)
	}
	return err
}

// HasFaultDevice reports whether the shadows that are forked from now on can Listen.
func (t *Template) HasFaultDevice() bool { return t.hasFaultDevice.Load() }

// Listen has settle called, on a goroutine of its own, for one fault after another. A device tries
// again in the range that settle returns. After the shadow's end, ended is called.
func (s *Shadow) Listen(settle func(addr uint64) Range, ended func()) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	c := s.newLending()
	c.call(unix.SYS_DUP3, fdLent, fdReports)
	c.call(unix.SYS_SETSOCKOPT, fdReports, unix.SOL_SOCKET, unix.SO_RCVTIMEO, c.words(uint64(Patience/time.Second), 0), 16)
	c.call(unix.SYS_IOCTL, fdFaultDevice, newFaultFile)
	c.call(unix.SYS_CLOSE, fdFaultDevice)
	c.call(unix.SYS_IOCTL, fdFaults, faultAPI, c.words(faultAPIVersion, 0, 0))
	clone := c.call(unix.SYS_CLONE, threadFlags)
	c.goTo(c.close)
	c.set(clone, wordOnZero, s.listen)
	err = s.run(c, theirs)
	if _ = unix.Close(theirs); err != nil {
		_ = unix.Close(ours)
		return err
	}
	go func() {
		defer ended()
		defer func() { _ = unix.Close(ours) }()
		for report := make([]byte, reportSize); receive(ours, report); {
			r := settle(binary.NativeEndian.Uint64(report[addressAt:]))
			answer, _ := binary.Append(nil, binary.NativeEndian, []uint64{r.Start, r.Length()})
			send(ours, answer, nil)
		}
	}()
	return nil
}

// Arm has a device's next access to a range wait for settle. For a moment, the range is a hole.
func (s *Shadow) Arm(r Range) error {
	c := s.newCommand()
	c.call(unix.SYS_MMAP, r.Start, r.Length(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE|unix.MAP_FIXED, math.MaxUint64)
	// Until it is watched, an access would get a fresh page.
	c.call(unix.SYS_IOCTL, fdFaults, faultRegister, c.words(r.Start, r.Length(), modeMissing, 0))
	c.call(unix.SYS_MPROTECT, r.Start, r.Length(), unix.PROT_READ|unix.PROT_WRITE)
	return s.run(c, -1)
}
