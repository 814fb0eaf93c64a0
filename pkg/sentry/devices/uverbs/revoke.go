package uverbs

import (
	"sync"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
)

const (
	// flushGrace is how long a program that only polls has to see its work flushed,
	// before a queue that the host allocated turns blank.
	flushGrace = 50 * time.Millisecond
	// maxStoppers bounds the host threads that stop files side by side.
	maxStoppers = 16
)

// Revocation holds a channel for each device file of a revoke, which is closed once
// nothing is left of that file on the host.
type Revocation []<-chan struct{}

// Wait returns how many files are unfinished after patience. A slow host call holds one up,
// and so does a program that keeps its own address space locked.
func (r Revocation) Wait(patience time.Duration) (unfinished int) {
	over := make(chan struct{})
	defer time.AfterFunc(patience, func() { close(over) }).Stop()
	for _, finished := range r {
		select {
		case <-finished:
		case <-over:
		}
		select {
		case <-finished:
		default:
			unfinished++
		}
	}
	return unfinished
}

// Revoke takes the device from the files of some owners, as its removal does on Linux. When it
// returns their traffic has stopped. The rest goes on by itself.
func (fs *Files) Revoke(match func(Owner) bool) Revocation {
	return fs.revoke(func(o origin) bool { return match(o.Owner) })
}

// RevokeParted revokes the files that the host has parted from their device, and
// returns their owners.
func (fs *Files) RevokeParted() (owners []Owner) {
	parted := make(map[*verbs.File]bool)
	for _, fd := range fs.devices.All() {
		if fd.file.DeviceIsGone() {
			parted[fd.file], owners = true, append(owners, fd.Owner)
		}
	}
	if len(owners) > 0 {
		fs.revoke(func(o origin) bool { return parted[o.file] })
	}
	return owners
}

func (fs *Files) revoke(match func(origin) bool) (revocation Revocation) {
	// An event file may outlive its device file. This list comes first, so that it has
	// none of an open that follows.
	events, opened := fs.events.All(), make(map[*verbs.File]bool)
	var stopping sync.WaitGroup
	turns := make(chan struct{}, maxStoppers)
	for _, fd := range fs.devices.All() {
		if opened[fd.file] = true; !match(fd.origin) {
			continue
		}
		finished := make(chan struct{})
		first := fd.revocation.CompareAndSwap(nil, &finished)
		if revocation = append(revocation, *fd.revocation.Load()); !first {
			continue
		}
		turns <- struct{}{}
		stopping.Go(func() {
			flushed := fd.file.Stop()
			<-turns
			go fd.finishRevoke(flushed, finished)
		})
	}
	stopping.Wait()
	for _, fd := range events {
		if match(fd.origin) && !opened[fd.origin.file] {
			fd.revoke()
		}
	}
	return revocation
}

func (fd *deviceFD) finishRevoke(flushed bool, finished chan<- struct{}) {
	if flushed {
		time.Sleep(flushGrace)
	}
	fd.file.Empty()
	fd.revokeMappings()
	fd.file.Close()
	fd.files.devices.Remove(fd)
	for _, events := range fd.files.events.All() {
		if events.origin.file == fd.file {
			events.revoke()
		}
	}
	close(finished)
}
