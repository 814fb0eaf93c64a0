package boot

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// orderFollower reads the node's orders itself, so that they hold even if the command that gave
// them has not reached this sandbox. The zero value knows of none.
type orderFollower struct {
	mu sync.Mutex
	// dir is valid if book is not nil. Both are guarded by mu.
	dir  int
	book *orders.Book
}

// follow owns dir.
func (f *orderFollower) follow(dir int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.book == nil {
		f.book = new(orders.Book)
	} else {
		_ = unix.Close(f.dir)
	}
	f.dir = dir
}

// current returns the last orders that could be read.
func (f *orderFollower) current() *orders.Book {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.book == nil {
		return new(orders.Book)
	}
	if book, err := orders.ReadAt(f.dir); err != nil {
		ratelog.Warnf("keeping to the last orders: %v", err)
	} else {
		f.book = book
	}
	return f.book
}
