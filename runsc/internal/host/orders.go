package host

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"gvisor.dev/gvisor/runsc/sandbox"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/statefile"
)

// Obey has a sandbox act on the node's orders. It sends the directory each time, in case that was
// removed and made anew.
func Obey(s *sandbox.Sandbox, args api.Obedience) (api.Obeyed, error) {
	var result api.Obeyed
	switch dir, err := statefile.Mount(orders.Dir); {
	case err == nil:
		defer dir.Close()
		args.Files = []*os.File{dir}
	case !isRootless(err):
		return result, err
	}
	err := call(s, api.Obey, &args, &result)
	return result, err
}

// checkOrders refuses a container with devices while it is unknown whether it may use them.
func checkOrders() error {
	_, err := orders.Read(orders.Dir)
	if isRootless(err) {
		ratelog.Warnf("without root, the sandbox does not obey the node's drains and keep-outs: %v", err)
		return nil
	}
	return err
}

// isRootless reports whether an error is due to runsc having no root on the host.
func isRootless(err error) bool {
	return errors.Is(err, fs.ErrPermission) && (inUserNamespace() || os.Geteuid() != 0)
}

// RepairOrders replaces a damaged book with the newest that a running sandbox has read. It returns
// that, or nil if nothing was wrong.
func RepairOrders(roots []string) (salvaged *orders.Book, err error) {
	if _, err := orders.Read(orders.Dir); !errors.Is(err, statefile.ErrDamaged) {
		return nil, err
	}
	salvage := func() *orders.Book {
		books, _ := AskAll(Sandboxes(roots), Patience, func(l Located) (book orders.Book, err error) {
			err = call(l.Sandbox, api.GetOrders, &struct{}{}, &book)
			return book, err
		})
		salvaged = new(slices.MaxFunc(append(books, orders.Book{}), func(a, b orders.Book) int { return a.Changed.Compare(b.Changed) }))
		return salvaged
	}
	err = orders.Change(orders.Dir, salvage, func(*orders.Book) error { return nil })
	return salvaged, err
}
