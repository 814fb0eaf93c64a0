//go:build lab

package errno_test

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// nodeVariable names a uverbs node, and turns the test program into the client.
const nodeVariable = "ERRNO_CLIENT_NODE"

// unspoiled is the case of each form that makes no mistake.
var unspoiled = verbgen.Spoiler{Target: "request", Mistake: "valid", Apply: func(*verbgen.Client, *verbgen.Request) {}}

func TestMain(m *testing.M) {
	node := os.Getenv(nodeVariable)
	if node == "" {
		os.Exit(m.Run())
	}
	if err := runClient(node); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func rxeTable() *abi.Table { return abi.NewTable(rxe.Driver.Extension(driver.Options{})) }

func casesOf(form verbgen.Form) []verbgen.Spoiler {
	return append([]verbgen.Spoiler{unspoiled}, verbgen.Spoilers(form)...)
}

// runClient prints a line "= ERRNO" for each case of each form, in order.
func runClient(node string) error {
	// Only the opener's credentials may write to a uverbs file.
	runtime.LockOSThread()
	env, err := newEnv()
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	for _, form := range verbgen.Forms(env.Table) {
		cases := casesOf(form)
		// A file has one context for good, so each try at one needs a new file.
		step := len(cases)
		if form.Verb.Op == abi.OpGetContext {
			step = 1
		}
		for ; len(cases) > 0; cases = cases[step:] {
			if err := runCases(out, node, env, form, cases[:step]); err != nil {
				return fmt.Errorf("%v: %w", form, err)
			}
		}
	}
	return nil
}

func runCases(out *bufio.Writer, node string, env verbgen.Env, form verbgen.Form, cases []verbgen.Spoiler) error {
	fd, err := unix.Open(node, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", node, err)
	}
	defer unix.Close(fd)
	c := verbgen.NewClient(deviceFile(fd), env)
	if form.Verb.Op != abi.OpGetContext {
		if err := c.GetContext(); err != nil {
			return fmt.Errorf("getting a context: %w", err)
		}
	}
	for _, spoiler := range cases {
		r := c.Valid(form)
		spoiler.Apply(c, r)
		_, err := c.Do(r)
		answer := "ok"
		if errno, failed := errors.AsType[unix.Errno](err); failed {
			answer = unix.ErrnoName(errno)
		}
		fmt.Fprintln(out, "=", answer)
	}
	return nil
}

func newEnv() (verbgen.Env, error) {
	const part = 128 << 10
	memory, err := unix.Mmap(-1, 0, 4*part, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return verbgen.Env{}, err
	}
	scratch, buffer, unmapped, readOnly := memory[:part], memory[part:2*part], memory[2*part:3*part], memory[3*part:]
	file, fileErr := unix.MemfdCreate("file", unix.MFD_CLOEXEC)
	address, addressErr := netip.ParseAddr(os.Getenv("RDMA_TEST_ADDRESS"))
	index, indexErr := strconv.ParseUint(os.Getenv("RDMA_TEST_GID"), 10, 8)
	return verbgen.Env{
		Table: rxeTable(), DriverID: rxe.Driver.ID, Scratch: scratch, ScratchAddr: addressOf(scratch),
		Buffer: addressOf(buffer), ReadOnly: addressOf(readOnly), Unmapped: addressOf(unmapped),
		// The lab has no dma-buf.
		FDs: map[abi.FDKind]int32{abi.FDInode: int32(file), abi.FDDMABuf: int32(file)},
		GID: address.As16(), GIDIndex: uint8(index),
	}, errors.Join(fileErr, addressErr, indexErr, unix.Mprotect(unmapped, unix.PROT_NONE), unix.Mprotect(readOnly, unix.PROT_READ))
}

type deviceFile int

func (fd deviceFile) Ioctl(addr uint64) error { return fd.call(unix.SYS_IOCTL, abi.VerbsIoctl, addr) }

func (fd deviceFile) Write(addr, count uint64) error { return fd.call(unix.SYS_WRITE, addr, count) }

func (fd deviceFile) call(number uintptr, second, third uint64) error {
	if _, _, errno := unix.Syscall(number, uintptr(fd), uintptr(second), uintptr(third)); errno != 0 {
		return errno
	}
	return nil
}
