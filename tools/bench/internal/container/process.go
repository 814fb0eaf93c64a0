package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// process is a child that answers JSON on its standard input with JSON on its
// standard output, and exits when its input ends.
type process struct {
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	stdout  *os.File
	replies *json.Decoder
	exited  chan struct{}
	// stderr may be read once exited is closed.
	stderr strings.Builder
	// busy says that a request went unanswered.
	busy bool
}

func startProcess(argv []string) (*process, error) {
	p := &process{cmd: exec.Command(argv[0], argv[1:]...), exited: make(chan struct{})}
	var err error
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	// Wait would close a StdoutPipe under the last reply.
	stdout, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	p.stdout, p.replies = stdout, json.NewDecoder(stdout)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = childEnd, &p.stderr, time.Second
	// Ctrl-C is for the benchmark, which then stops its children in order.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, stdout.Close())
	}
	go func() {
		_ = p.cmd.Wait() // the status stays in cmd.ProcessState
		close(p.exited)
	}()
	return p, nil
}

// exchange sends a request and reads its reply. After an error, only stop may
// be called.
func (p *process) exchange(ctx context.Context, request, reply any) error {
	p.busy = true
	defer context.AfterFunc(ctx, func() { _ = p.stdout.SetReadDeadline(time.Now()) })()
	err := json.NewEncoder(p.stdin).Encode(request)
	if err == nil {
		err = p.replies.Decode(reply)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil {
		p.busy = false
		return nil
	}
	select {
	case <-p.exited:
		return fmt.Errorf("%s: %v\n%s", p.cmd.Args[0], p.cmd.ProcessState, strings.TrimSpace(p.stderr.String()))
	case <-time.After(5 * time.Second):
		return fmt.Errorf("talking to %s: %w", p.cmd.Args[0], err)
	}
}

// stop ends the child's input, gives it grace to exit, and then kills it.
func (p *process) stop(grace time.Duration) {
	_ = p.stdin.Close()
	select {
	case <-p.exited:
	case <-time.After(grace):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	_ = p.stdout.Close()
}
