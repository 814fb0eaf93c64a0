package probe

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os/exec"
)

// program is a child process, such as one end of a perftest run.
type program struct {
	cmd    *exec.Cmd
	exited chan struct{}
	// output and err may be read once exited is closed.
	output bytes.Buffer
	err    error
}

func (p *probe) start(argv []string) error {
	if p.program != nil {
		return errors.New("a program is already running")
	}
	if len(argv) == 0 {
		return errors.New("no program to start")
	}
	child := &program{cmd: exec.Command(argv[0], argv[1:]...), exited: make(chan struct{})}
	child.cmd.Stdout, child.cmd.Stderr = &child.output, &child.output
	if err := child.cmd.Start(); err != nil {
		return err
	}
	go func() {
		child.err = child.cmd.Wait()
		close(child.exited)
	}()
	p.program = child
	return nil
}

var errNoProgram = errors.New("no program is running")

func (p *probe) check() error {
	if p.program == nil {
		return errNoProgram
	}
	select {
	case <-p.program.exited:
		_, err := p.wait()
		return cmp.Or(err, errors.New("the program exited early"))
	default:
		return nil
	}
}

func (p *probe) wait() (Response, error) {
	child := p.program
	if child == nil {
		return Response{}, errNoProgram
	}
	p.program = nil
	<-child.exited
	if child.err != nil {
		return Response{}, fmt.Errorf("%s: %w\n%s", child.cmd.Args[0], child.err, bytes.TrimSpace(child.output.Bytes()))
	}
	return Response{Output: child.output.String()}, nil
}
