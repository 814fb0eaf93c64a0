//go:build image

package drivers

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// umem is a range of the sandbox's memory file that the card can reach.
type umem struct {
	start, end uint64
	queue      bool
	// unused is how much more the proxy has pinned.
	unused uint64
}

// umemGet follows ib_umem_get, for a range whose length the provider gave.
func (c *call) umemGet(addr, length uint64, writable bool) *umem {
	u, _ := c.pin(addr, c.asSent(addr), length, writable)
	return u
}

// queueGet follows ib_umem_get, for a range whose length the driver worked out.
// The mirror must be just that range, give or take some unused bytes at its end.
func (c *call) queueGet(addr, sandboxAddr, length uint64, writable bool, unused uint64) *umem {
	if c.queuePins++; c.queuePins == c.overreach {
		c.violateIf(reachable(addr, length+unused+pageSize), unix.EINVAL, "the page after the queue at %#x can be pinned", addr)
		c.failIf(true, unix.EFAULT)
	}
	u, mirror := c.pin(addr, sandboxAddr, length, writable)
	u.queue, u.unused = true, unused
	assert.Equal(c.t, u.end-u.start+unused, mirror.end-mirror.start, "the size of the mirror, for %d bytes", length)
	assert.Equal(c.t, writable, mirror.writable, "whether the mirror is writable")
	return u
}

// ringGet is queueGet for a ring that goes with the call's object.
func (c *call) ringGet(addr, length uint64, writable bool) *umem {
	return c.own(c.queueGet(addr, c.asSent(addr), length, writable, 0))
}

func (c *call) own(u *umem) *umem {
	c.object.onDestroy(func() { c.release(u) })
	return u
}

func (c *call) pin(addr, sandboxAddr, length uint64, writable bool) (*umem, vma) {
	first, end := addr&^(pageSize-1), pageAlign(addr+length)
	c.violateIf(addr == sandboxAddr, unix.EFAULT, "%#x is the sandbox's address", addr)
	mirror := c.findVMA(first)
	c.violateIf(!mirror.ofSandbox || mirror.end < end || (writable && !mirror.writable) || !reachable(addr, length), unix.EFAULT,
		"the %d bytes at %#x (writable: %t) are not mirrored: %+v", length, addr, writable, mirror)
	c.violateIf(arenaBase+mirror.offset+addr-mirror.start != sandboxAddr, unix.EFAULT,
		"%#x does not mirror %#x: %+v", addr, sandboxAddr, mirror)
	u := &umem{start: mirror.offset + first - mirror.start, end: mirror.offset + end - mirror.start}
	c.umems = append(c.umems, u)
	return u, mirror
}

func (k *kernel) release(u *umem) {
	k.umems = slices.DeleteFunc(k.umems, func(other *umem) bool { return other == u })
}

// dma writes as the card does.
func (k *kernel) dma(u *umem, offset int, data any) {
	copy(k.sandbox.arena[u.start:u.end][offset:], encode(data))
}

// asSent returns what the provider had put where the kernel found an address.
func (c *call) asSent(addr uint64) uint64 {
	for _, id := range c.read {
		in := c.input(id)
		for at := 0; at+8 <= len(in); at += 8 {
			if bytes.Equal(in[at:at+8], encode(addr)) {
				return decode[uint64](c.sent.input(id)[at:])
			}
		}
	}
	c.violateIf(true, unix.EFAULT, "%#x is in no input", addr)
	return 0
}

// reachable has the real kernel pin a range of this process.
func reachable(addr, length uint64) bool {
	data := make([]byte, length)
	local := []unix.Iovec{{Base: &data[0]}}
	local[0].SetLen(len(data))
	n, _ := unix.ProcessVMReadv(os.Getpid(), local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(data)}}, 0)
	return n == len(data)
}

type vma struct {
	start, end, offset  uint64
	writable, ofSandbox bool
}

func (k *kernel) findVMA(addr uint64) vma {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(k.t, err)
	for line := range strings.Lines(string(maps)) {
		if !strings.Contains(line, "memfd:"+arenaName) {
			continue
		}
		v, perms := vma{ofSandbox: true}, ""
		_, err := fmt.Sscanf(line, "%x-%x %s %x", &v.start, &v.end, &perms, &v.offset)
		require.NoError(k.t, err)
		if v.writable = perms[1] == 'w'; v.start <= addr && addr < v.end {
			return v
		}
	}
	return vma{}
}
