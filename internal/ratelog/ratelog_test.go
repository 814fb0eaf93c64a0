package ratelog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFloodHidesNoOtherTopic(t *testing.T) {
	var lines []string
	l := Logger{Output: func(line string) { lines = append(lines, line) }}
	for i := range 1000 {
		l.Warnf("flood %d", i)
	}
	l.Warnf("rare")
	assert.Len(t, lines, burst+1)
	assert.Equal(t, "rdmaproxy: rare", lines[burst])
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
