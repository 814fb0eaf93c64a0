package topology

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func openDir(t *testing.T, dir string) int {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	return fd
}

func newView(t *testing.T, dir string) *View {
	v, err := NewView(&Description{Version: Version, Devices: []Device{{Index: 3}}}, []int{openDir(t, dir)})
	require.NoError(t, err)
	t.Cleanup(v.Close)
	return v
}

func TestReadAttr(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "state"), []byte("4: ACTIVE\n"), 0o644))
	require.NoError(t, os.Symlink("state", filepath.Join(dir, "link")))
	v := newView(t, dir)

	text, err := v.ReadAttr(v.Device(3), "state")
	require.NoError(t, err)
	assert.Equal(t, "4: ACTIVE\n", text)
	for name, want := range map[string]error{"../state": unix.EINVAL, dir + "/state": unix.EINVAL, "link": unix.ELOOP, "gone": unix.ENODEV} {
		_, err := v.ReadAttr(v.Device(3), name)
		assert.Equal(t, want, err, name)
	}
	v.Close()
	_, err = v.ReadAttr(v.Device(3), "state")
	assert.Equal(t, unix.ENODEV, err)
}

func TestNewViewClosesWhatItRefuses(t *testing.T) {
	for want, desc := range map[string]*Description{"one build": {Version: Version + 1}, "1 sysfs directories for 0": {Version: Version}} {
		fd := openDir(t, t.TempDir())
		_, err := NewView(desc, []int{fd})
		require.ErrorContains(t, err, want)
		assert.Equal(t, unix.EBADF, unix.Fstat(fd, new(unix.Stat_t)))
	}
}

func TestViews(t *testing.T) {
	var views Views
	first, second := newView(t, t.TempDir()), newView(t, t.TempDir())
	views.Add("a", "app", first)
	assert.Same(t, first, views.Get("a"))
	assert.Nil(t, views.Get("sibling"))
	assert.Equal(t, "app", views.Name("a"))
	assert.Equal(t, "a", views.ID("app"))

	views.Add("b", "app", second)
	assert.Empty(t, views.ID("app"), "an ambiguous name")
	views.Remove("a")
	assert.Nil(t, first.dirs)
	assert.Equal(t, "b", views.ID("app"))
}
