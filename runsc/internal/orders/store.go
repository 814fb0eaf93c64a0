package orders

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/statefile"
)

// Dir outlasts a reboot, and is the same for every --root.
const Dir = "/var/lib/rdmaproxy/orders"

const (
	fileName = "orders.json"
	// version is the format's. Members may be added within a version.
	version = 1
)

// ReadAt reads the book in a directory. Without a file there are no orders.
func ReadAt(dir int) (*Book, error) {
	book := new(Book)
	switch err := statefile.Read(dir, fileName, version, book); {
	case errors.Is(err, statefile.ErrDamaged):
		return nil, fmt.Errorf("the node's orders cannot be read, so it is unknown who is kept out; run `runsc rdma repair` (%w)", err)
	case err != nil && !errors.Is(err, unix.ENOENT):
		return nil, err
	}
	return book, nil
}

// Read is ReadAt for a path.
func Read(path string) (*Book, error) {
	dir, err := os.Open(path)
	if errors.Is(err, unix.ENOENT) {
		return new(Book), nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return ReadAt(int(dir.Fd()))
}

// Change edits the book, while other writers wait. If it is damaged, salvage may stand in for it.
func Change(path string, salvage func() *Book, edit func(*Book) error) error {
	dir, err := statefile.Lock(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	book, err := ReadAt(int(dir.Fd()))
	if errors.Is(err, statefile.ErrDamaged) && salvage != nil {
		book, err = salvage(), nil
	}
	if err == nil {
		err = edit(book)
	}
	if err != nil {
		return err
	}
	book.Version, book.Changed = version, time.Now().UTC()
	text, err := json.MarshalIndent(book, "", "  ")
	if err != nil {
		return err
	}
	return statefile.Write(filepath.Join(path, fileName), append(text, '\n'))
}
