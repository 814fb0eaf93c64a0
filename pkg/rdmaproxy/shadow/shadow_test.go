//go:build !cgo

// With cgo, the host would write to libc's memory after the template has unmapped it.

package shadow

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func newShadow(t *testing.T) (*Template, *Shadow) {
	template, err := Start()
	require.NoError(t, err)
	t.Cleanup(template.hangUp)
	s, err := template.Fork()
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return template, s
}

func (s *Shadow) file(t *testing.T, name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.PID, name))
	require.NoError(t, err)
	return string(text)
}

// rights lists those of each mapping.
func (s *Shadow) rights(t *testing.T) (list []string) {
	for line := range strings.Lines(s.file(t, "maps")) {
		if !strings.Contains(line, "[vsyscall]") {
			list = append(list, strings.Fields(line)[1])
		}
	}
	return list
}

func TestAShadowHasNothingThatADeviceCouldRead(t *testing.T) {
	_, s := newShadow(t)
	assert.Equal(t, []string{"--xp", "-w-p"}, s.rights(t))
	fds, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID))
	require.NoError(t, err)
	assert.Len(t, fds, 1)
}

func TestMappingsComeAndGo(t *testing.T) {
	const base, pages = 1 << 36, 1200
	_, s := newShadow(t)
	fd, err := unix.MemfdCreate("pages", 0)
	require.NoError(t, err)
	defer unix.Close(fd)
	var mappings []Mapping
	for i := range uint64(pages) {
		mappings = append(mappings, Mapping{Range: Range{base + i*pageSize, base + (i+1)*pageSize}, FD: fd, Writable: i%2 == 0})
	}
	require.NoError(t, s.Map(mappings, []Range{{base + 2*pageSize, base + (pages-1)*pageSize}}))
	assert.ElementsMatch(t, []string{"--xp", "-w-p", "rw-s", "r--s", "r--s"}, s.rights(t))

	mappings[0].Offset = 1
	assert.ErrorIs(t, s.Map(mappings, nil), unix.EINVAL)
	assert.ErrorIs(t, s.Verb(fd, make([]byte, 24), nil), unix.ENOTTY)
}

func TestTheFilterEndsAShadowThatStrays(t *testing.T) {
	for _, call := range [][]uint64{{unix.SYS_GETPID}, {unix.SYS_MPROTECT, 0, 0, unix.PROT_EXEC}, {unix.SYS_IOCTL, fdLent, unix.TIOCINQ}} {
		template, s := newShadow(t)
		c := s.newCommand()
		c.call(call[0], call[1:]...)
		assert.ErrorIs(t, s.run(c, -1), ErrGone, call)
		assert.Eventually(t, func() bool { return unix.Kill(s.PID, 0) != nil }, time.Minute, time.Millisecond, "it is reaped")
		assert.NoError(t, template.run(template.newCommand(), -1))
	}
}
