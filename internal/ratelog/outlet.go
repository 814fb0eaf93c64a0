package ratelog

import (
	"encoding/json"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

const (
	// An outlet takes outletBurst lines at once, and then one in each outletInterval.
	outletBurst    = 30
	outletInterval = 2 * time.Second
	// maxFileBytes bounds what goes to a file, which nothing rotates.
	maxFileBytes = 1 << 20
)

// Outlet is where an operator finds the warnings without a debug log.
type Outlet struct {
	// FD is a stream to the journal that does not block, or else the engine's log of JSON lines.
	FD        int
	IsJournal bool
	// Source begins each line.
	Source string
}

type limitedOutlet struct {
	Outlet
	rate    *rate.Limiter
	written atomic.Int64
}

var outlet atomic.Pointer[limitedOutlet]

// Forward has all of the process's warnings go to an outlet too.
func Forward(to Outlet) {
	outlet.Store(&limitedOutlet{Outlet: to, rate: rate.NewLimiter(rate.Every(outletInterval), outletBurst)})
}

func (o *limitedOutlet) write(line string) {
	if o == nil || !o.rate.Allow() {
		return
	}
	// A tenant's words must neither start a line nor reach a terminal as commands.
	quoted := strconv.Quote(o.Source + ": " + line)
	text := []byte(quoted[1 : len(quoted)-1])
	if !o.IsJournal {
		text, _ = json.Marshal(map[string]any{"level": "warning", "msg": string(text), "time": time.Now()})
		if o.written.Add(int64(len(text))) > maxFileBytes {
			return
		}
	}
	_, _ = unix.Write(o.FD, append(text, '\n'))
}
