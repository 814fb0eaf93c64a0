package probe

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// library is a C library of the host. The probe loads rdma-core at run time so
// that it measures the providers that applications use, whatever the device,
// and still builds without cgo.
type library struct {
	handle        uintptr
	errnoLocation uintptr
	// err is the first failure to find a symbol.
	err error
}

func openLibrary(name, provider string) (*library, error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, fmt.Errorf("%w; install %s", err, provider)
	}
	l := &library{handle: handle}
	l.errnoLocation = l.function("__errno_location").entry
	return l, l.err
}

func (l *library) function(name string) function {
	entry, err := purego.Dlsym(l.handle, name)
	if l.err == nil {
		l.err = err
	}
	return function{library: l, name: name, entry: entry}
}

type function struct {
	library *library
	name    string
	entry   uintptr
}

// pointer calls a function that fails by returning NULL.
//
//go:uintptrescapes
func (f function) pointer(args ...uintptr) (uintptr, error) {
	runtime.LockOSThread() // errno belongs to the thread
	defer runtime.UnlockOSThread()
	r, _, _ := purego.SyscallN(f.entry, args...)
	if r == 0 {
		return 0, fmt.Errorf("%s: %w", f.name, f.library.errno())
	}
	return r, nil
}

// status calls a function that fails by returning an error number, or -1.
//
//go:uintptrescapes
func (f function) status(args ...uintptr) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r, _, _ := purego.SyscallN(f.entry, args...)
	switch code := int32(r); {
	case code > 0:
		return fmt.Errorf("%s: %w", f.name, syscall.Errno(code))
	case code < 0:
		return fmt.Errorf("%s: %w", f.name, f.library.errno())
	}
	return nil
}

// void calls a function that returns nothing.
func (f function) void(arg uintptr) {
	purego.SyscallN(f.entry, arg)
}

func (l *library) errno() syscall.Errno {
	location, _, _ := purego.SyscallN(l.errnoLocation)
	return syscall.Errno(*foreign[int32](location))
}

// foreign views memory that C owns.
func foreign[T any](addr uintptr) *T {
	return *(**T)(unsafe.Pointer(&addr))
}

// address is the address of b, which must be outside the Go heap.
func address(b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}
