package nodebudget

import "time"

// other is what a Sentry knows of another sandbox.
type other struct {
	Entry
	// record is nil if it cannot be mapped.
	record    *record
	seenAlive time.Time
	figures
}

// figures is a copy of a record, within its sandbox's cap.
type figures struct {
	granted, wanted, reserved, cache uint64
	unreadable                       bool
}

func (o *other) read() {
	if o.record == nil {
		o.assumeFull()
		return
	}
	// A grant is published before the wish for it is withdrawn.
	wanted, granted := o.record.wanted.Load(), o.record.pinned.Load()
	o.granted, o.wanted, o.unreadable = min(granted, o.Cap), min(max(granted, wanted), o.Cap), false
	o.reserved = min(o.record.reserved.Load(), o.Cap)
	o.cache = min(o.record.cache.Load(), o.Cap-o.reserved)
}

func (o *other) assumeFull() { o.figures = figures{granted: o.Cap, wanted: o.Cap, unreadable: true} }

// readAll copies the records. A guard costs more than a read, so they share one.
func readAll(rest []*other) {
	readRest := func() {
		for ; len(rest) > 0; rest = rest[1:] {
			rest[0].read()
		}
	}
	for len(rest) > 0 && !touch(readRest) {
		rest[0].assumeFull()
		rest = rest[1:]
	}
}
