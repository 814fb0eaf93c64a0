//go:build lab

package cards

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// newDMABuf returns a dma-buf from the kernel's udmabuf, and its memory.
func newDMABuf(t *testing.T, size int) (*os.File, []byte) {
	const create = 0x40187542
	memfd, err := unix.MemfdCreate("dma-buf", unix.MFD_ALLOW_SEALING|unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(memfd)
	require.NoError(t, unix.Ftruncate(memfd, int64(size)))
	_, err = unix.FcntlInt(uintptr(memfd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	require.NoError(t, err)
	memory, err := unix.Mmap(memfd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)

	exporter, err := os.Open("/dev/udmabuf")
	require.NoError(t, err)
	defer exporter.Close()
	request := struct {
		memfd, closeOnExec uint32
		offset, size       uint64
	}{uint32(memfd), 1, 0, uint64(size)}
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, exporter.Fd(), create, uintptr(unsafe.Pointer(&request)))
	require.Zero(t, errno)
	file := os.NewFile(fd, "dma-buf")
	t.Cleanup(func() { assert.NoError(t, file.Close(), unix.Munmap(memory)) })
	return file, memory
}

// pattern is the clients' pattern.
func pattern(length int, seed uint32) []byte {
	b := make([]byte, length)
	for i := range b {
		b[i] = byte((uint32(i) + seed*7919) * 2654435761 >> 24)
	}
	return b
}

func TestDMABuf(t *testing.T) {
	sidecars := rig.TempDir(t)
	rig.Host(t, "sh", "-ec", `ln -s /opt/lab/bin/gvisor-bin/* "$0"; ln -sf "$1" "$0"`, sidecars, rig.Client("gvisor-bin/gvisor_sentry"))
	t.Setenv("GVISOR_SIDECAR_BINARIES_DIR", sidecars)
	file, memory := newDMABuf(t, 2*mib)
	registered := memory[os.Getpagesize():][:mib]
	copy(registered, pattern(mib, 1))

	c := rig.New(t, rig.Config{}, "dmabuf")
	run := c.Command("run", "--pass-fd=3:9", "--bundle", c.Bundle, "--pid-file", filepath.Join(c.Bundle, "pid"), c.ID)
	run.ExtraFiles = []*os.File{file}
	link{roce, roce}.assertCarries(t, 2*mib, func() {
		client := rig.Talker{Process: rig.Spawn(t, run)}
		require.Equal(t, "ok", client.Answer(t))
		client.Do(t, "check", 1)
		client.Do(t, "fill", 2)
		assert.True(t, bytes.Equal(pattern(mib, 2), registered))
		assert.Zero(t, memory[os.Getpagesize()+mib], "the byte after the region")

		assert.Contains(t, c.Control(t, "rdma", "stats", "--json", c.ID), `"device_memory_bytes": 1048576`)
		client.Do(t, "deregister")
		assert.NotContains(t, c.Control(t, "rdma", "stats", "--json", c.ID), `"device_memory_bytes": 1048576`)
		client.Exit(t)
	})
}
