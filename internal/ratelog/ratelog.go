// Package ratelog writes warnings that a sandbox can provoke at will, without
// letting it fill the log.
package ratelog

import (
	"fmt"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/log"
)

const (
	burst    = 5
	interval = 30 * time.Second
)

// Logger limits each topic on its own, so that a flood of one warning hides no
// other. The zero value is ready for use.
type Logger struct {
	// Output, if set, also gets each warning.
	Output func(line string)

	mu     sync.Mutex
	topics map[string]*topic // guarded by mu
}

type topic struct {
	since      time.Time
	written    int
	suppressed uint64
}

var shared Logger

// Warnf is for a package that has no Logger of its own.
func Warnf(format string, args ...any) { shared.Warnf(format, args...) }

// Warnf logs a line, with the format as its topic.
func (l *Logger) Warnf(format string, args ...any) {
	l.Topicf(format, format, args...)
}

// Topicf logs a line under a topic. Topics are remembered for ever, so they
// must come from a fixed set.
func (l *Logger) Topicf(name, format string, args ...any) {
	if line := l.line(name, format, args...); line != "" {
		log.Warningf("%s", line)
		outlet.Load().write(line)
		if l.Output != nil {
			l.Output(line)
		}
	}
}

// Notef is Topicf for what is no cause for a warning.
func (l *Logger) Notef(name, format string, args ...any) {
	if line := l.line("note: "+name, format, args...); line != "" {
		log.Infof("%s", line)
	}
}

// line returns nothing if the topic has had its share.
func (l *Logger) line(name, format string, args ...any) string {
	suppressed, ok := l.admit(name, time.Now())
	if !ok {
		return ""
	}
	line := "rdmaproxy: " + fmt.Sprintf(format, args...)
	if suppressed > 0 {
		line += fmt.Sprintf(" (%d similar lines suppressed)", suppressed)
	}
	return line
}

func (l *Logger) admit(name string, now time.Time) (suppressed uint64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.topics[name]
	if t == nil {
		if l.topics == nil {
			l.topics = make(map[string]*topic)
		}
		t = &topic{since: now}
		l.topics[name] = t
	}
	if now.Sub(t.since) >= interval {
		t.since, t.written = now, 0
	}
	if t.written == burst {
		t.suppressed++
		return 0, false
	}
	t.written++
	suppressed, t.suppressed = t.suppressed, 0
	return suppressed, true
}
