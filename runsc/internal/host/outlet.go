package host

import (
	"net"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/sandbox"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

const (
	// journalStream takes plain lines, so whoever has it can forge no field.
	journalStream = "/run/systemd/journal/stdout"
	// journalHeader gives the identifier and the priority, warning, and turns all else off.
	journalHeader = "rdmaproxy\n\n4\n0\n0\n0\n0\n"
)

// ownOutlet keeps the file that this process's warnings go to.
var ownOutlet *os.File

// openOutlet returns the journal, or else the engine's log, or else nil.
func openOutlet(logFile string) (file *os.File, isJournal bool) {
	if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: journalStream}); err == nil {
		defer conn.Close()
		if _, err := conn.Write([]byte(journalHeader)); err == nil {
			if file, err = conn.File(); err == nil {
				return file, true
			}
		}
	}
	// A terminal or a pipe must not reach the sandbox.
	if info, err := os.Stat(logFile); err == nil && info.Mode().IsRegular() {
		file, _ = os.OpenFile(logFile, os.O_WRONLY|os.O_APPEND, 0)
	}
	return file, false
}

// forwardWarnings has those of a new sandbox, and runsc's own, reach the operator.
func forwardWarnings(logFile, source string, s *sandbox.Sandbox) error {
	file, isJournal := openOutlet(logFile)
	if file == nil {
		return nil
	}
	ownOutlet = file
	ratelog.Forward(ratelog.Outlet{FD: int(file.Fd()), IsJournal: isJournal, Source: source})
	args := api.Outlet{IsJournal: isJournal}
	args.Files = []*os.File{file}
	if err := call(s, api.SetOutlet, &args, nil); err != nil {
		return err
	}
	// Sending the file has made it block.
	return unix.SetNonblock(int(ownOutlet.Fd()), true)
}
