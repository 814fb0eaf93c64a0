package rig

import (
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a running program, with its stdout and stderr merged.
type Process struct {
	cmd    *exec.Cmd
	name   string
	stdin  io.WriteCloser
	exited chan struct{}
	// signal reaches the program itself, where cmd is only the runtime that started it.
	signal func(T, syscall.Signal)

	mu     sync.Mutex
	output strings.Builder // guarded by mu
	seen   int             // how much output Expect has passed; guarded by mu
}

type outputWriter struct{ p *Process }

func (w outputWriter) Write(b []byte) (int, error) {
	w.p.mu.Lock()
	defer w.p.mu.Unlock()
	return w.p.output.Write(b)
}

// Spawn starts cmd, and kills it when the test ends.
func Spawn(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, name: cmd.String(), exited: make(chan struct{})}
	p.signal = func(_ T, sig syscall.Signal) { _ = cmd.Process.Signal(sig) }
	cmd.Stdout, cmd.Stderr = outputWriter{p}, outputWriter{p}
	// A child that outlives the program may hold the pipe open.
	cmd.WaitDelay = 5 * time.Second
	var err error
	p.stdin, err = cmd.StdinPipe()
	check(t, err)
	check(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.Running() && t.Failed() {
			t.Logf("still running: %s", p)
		}
		_ = cmd.Process.Kill()
	})
	return p
}

// String returns the command and the end of its output.
func (p *Process) String() string { return p.name + "\n" + lastLines(p.Output(), 100) }

// Output returns all that the program has written so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Running reports whether the program has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait returns the exit status, which is 128+N after death by signal N.
func (p *Process) Wait(t T) int {
	t.Helper()
	return p.WaitFor(t, Patience)
}

// WaitFor is Wait for a program that may take longer than Patience.
func (p *Process) WaitFor(t T, limit time.Duration) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		t.Fatalf("no exit after %v: %s", limit, p)
	}
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Succeed waits for the exit status 0, and returns the output.
func (p *Process) Succeed(t T) string {
	t.Helper()
	if status := p.Wait(t); status != 0 {
		t.Fatalf("exit status %d: %s", status, p)
	}
	return p.Output()
}

// Expect waits for output that matches a regular expression, after that of the
// previous call, and returns the submatches. ^ and $ match at line ends.
func (p *Process) Expect(t T, pattern string) []string {
	t.Helper()
	re := regexp.MustCompile("(?m)" + pattern)
	var match []string
	p.while(t, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		unseen := p.output.String()[p.seen:]
		// A line that is still being written could match too early.
		unseen = unseen[:strings.LastIndexByte(unseen, '\n')+1]
		if match = re.FindStringSubmatch(unseen); match == nil {
			return fmt.Errorf("no output matches %q", pattern)
		}
		p.seen += re.FindStringIndex(unseen)[1]
		return nil
	})
	return match
}

// while is Eventually for what cannot come true once the program has exited.
func (p *Process) while(t T, done func() error) {
	t.Helper()
	Eventually(t, func() error {
		running := p.Running()
		err := done()
		if err == nil {
			return nil
		}
		if !running {
			t.Fatalf("%v, and the exit status is %d: %s", err, p.Wait(t), p)
		}
		return fmt.Errorf("%w: %s", err, p)
	})
}

// Send writes a line to the program's stdin.
func (p *Process) Send(t T, line string) {
	t.Helper()
	if _, err := io.WriteString(p.stdin, line+"\n"); err != nil {
		t.Fatalf("%v: %s", err, p)
	}
}

// CloseStdin gives the program an end of file.
func (p *Process) CloseStdin() { p.stdin.Close() }

// Signal sends a signal to the program itself, also inside a container.
func (p *Process) Signal(t T, sig syscall.Signal) {
	t.Helper()
	p.signal(t, sig)
}

func lastLines(text string, n int) string {
	text = strings.TrimRight(text, "\n")
	start := len(text)
	for ; n > 0 && start >= 0; n-- {
		start = strings.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}

// Talker is a C client that answers each line of input with a line "= ANSWER".
type Talker struct{ *Process }

// Answer waits for the next answer.
func (c Talker) Answer(t T) string {
	t.Helper()
	return c.Expect(t, "^= (.*)$")[1]
}

// Ask sends the words as one line, and returns the answer.
func (c Talker) Ask(t T, words ...any) string {
	t.Helper()
	c.Send(t, strings.TrimSpace(fmt.Sprintln(words...)))
	return c.Answer(t)
}

// Do is Ask for a line whose answer must be "ok".
func (c Talker) Do(t T, words ...any) {
	t.Helper()
	if answer := c.Ask(t, words...); answer != "ok" {
		t.Fatalf("%v: got %q, want ok: %s", words, answer, c)
	}
}

// Exit ends the input, and waits for success.
func (c Talker) Exit(t T) {
	t.Helper()
	c.CloseStdin()
	c.Succeed(t)
}

// Introduce gives each of two clients the first answer of the other, its address.
func Introduce(t T, first, second *Process) (Talker, Talker) {
	t.Helper()
	a, b := Talker{first}, Talker{second}
	addressA, addressB := a.Answer(t), b.Answer(t)
	a.Send(t, addressB)
	b.Send(t, addressA)
	for _, c := range []Talker{a, b} {
		if answer := c.Answer(t); answer != "ok" {
			t.Fatalf("connecting: %s", c)
		}
	}
	return a, b
}
