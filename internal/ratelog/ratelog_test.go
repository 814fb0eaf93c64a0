package ratelog

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forward returns what has reached a new outlet so far.
func forward(t *testing.T, isJournal bool) func() []string {
	file, err := os.Create(filepath.Join(t.TempDir(), "outlet"))
	require.NoError(t, err)
	Forward(Outlet{FD: int(file.Fd()), IsJournal: isJournal, Source: "pod"})
	t.Cleanup(func() { outlet.Store(nil); _ = file.Close() })
	return func() []string {
		text, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return slices.Collect(strings.Lines(string(text)))
	}
}

func TestFloodHidesNoOtherTopic(t *testing.T) {
	var l Logger
	lines := forward(t, true)
	for i := range 1000 {
		l.Warnf("flood %d", i)
	}
	l.Warnf("rare")
	require.Len(t, lines(), burst+1)
	assert.Equal(t, "pod: rdmaproxy: rare\n", lines()[burst])
}

func TestManyTopicsCannotFloodAnOutlet(t *testing.T) {
	var l Logger
	lines := forward(t, false)
	for i := range 1000 {
		l.Topicf(fmt.Sprint(i), "a")
	}
	assert.InDelta(t, outletBurst, len(lines()), 5)
	assert.Contains(t, lines()[0], `"level":"warning","msg":"pod: rdmaproxy: a"`)
}

func TestATenantsTextStaysText(t *testing.T) {
	lines := forward(t, true)
	new(Logger).Warnf("%s", "a\n<0>b\x1b[2J")
	assert.Equal(t, []string{`pod: rdmaproxy: a\n<0>b\x1b[2J` + "\n"}, lines())
}

func TestSuppressedLinesAreCounted(t *testing.T) {
	var l Logger
	start := time.Now()
	for range burst + 7 {
		l.admit("topic", start)
	}
	suppressed, ok := l.admit("topic", start.Add(interval))
	assert.True(t, ok)
	assert.EqualValues(t, 7, suppressed)
}
