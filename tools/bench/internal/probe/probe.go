// Package probe is the part of the benchmark that runs inside a container.
// It lives as long as the container, so that samples do not pay for a start.
package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Op is something that the probe can do.
type Op string

// The operations. Those that time something repeat it for Request.Duration.
const (
	OpPing      Op = "ping"       // answer at once
	OpStart     Op = "start"      // start Argv in the background
	OpCheck     Op = "check"      // fail if that program has exited
	OpWait      Op = "wait"       // collect the program that OpStart started
	OpRun       Op = "run"        // OpStart, then OpWait
	OpSyscall   Op = "syscall"    // time a system call that does no work
	OpHostCall  Op = "host-call"  // time one that a Sentry must pass on to the host
	OpVerb      Op = "verb"       // time a verb that involves no memory
	OpRegister  Op = "register"   // time memory registration
	OpRelease   Op = "release"    // free the buffers that OpRegister kept
	OpConnectQP Op = "connect-qp" // time connecting two RC queue pairs with verbs
	OpManyQPs   Op = "many-qps"   // time creating and connecting Pairs queue pairs on each thread
	OpPoll      Op = "poll"       // for the host alone: watch a thread that makes no system call
	OpConnectCM Op = "connect-cm" // time connecting through rdma_cm
)

// Port addresses one port of an RDMA device.
type Port struct {
	Device   string
	Number   int
	GIDIndex int
	GID      [16]byte
	LID      uint16
	Ethernet bool
	// IP is the address that rdma_cm reaches the port by, if it has one.
	IP string
}

// Request asks for one operation.
type Request struct {
	Op       Op
	Duration time.Duration
	Port     Port
	Buffers  Buffers
	Pairs    int
	Argv     []string
	// TCPPort is where the server of OpStart or OpConnectCM listens.
	TCPPort int
}

// Response is the outcome of one operation.
type Response struct {
	Error      string
	Iterations int
	Elapsed    time.Duration
	Output     string
}

// Serve answers the JSON requests on in, one at a time, until in ends.
func Serve(in io.Reader, out io.Writer) error {
	var p probe
	requests, responses := json.NewDecoder(in), json.NewEncoder(out)
	for {
		var req Request
		if err := requests.Decode(&req); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading a request: %w", err)
		}
		resp, err := p.handle(req)
		if err != nil {
			resp.Error = err.Error()
		}
		if err := responses.Encode(resp); err != nil {
			return err
		}
	}
}

type probe struct {
	device  *device
	program *program
	kept    *bufferSet
}

func (p *probe) handle(req Request) (Response, error) {
	switch req.Op {
	case OpPing:
		return Response{}, nil
	case OpStart:
		return Response{}, p.start(req.Argv)
	case OpCheck:
		return Response{}, p.check()
	case OpWait:
		return p.wait()
	case OpRun:
		start := time.Now()
		if err := p.start(req.Argv); err != nil {
			return Response{}, err
		}
		resp, err := p.wait()
		resp.Elapsed = time.Since(start)
		return resp, err
	case OpRelease:
		return Response{}, p.release()
	case OpSyscall:
		return timeSyscall(req.Duration, func() error { unix.Getppid(); return nil })
	case OpHostCall:
		return timeHostCall(req.Duration)
	case OpVerb, OpRegister, OpConnectQP, OpManyQPs, OpConnectCM:
		return p.handleRDMA(req)
	}
	return Response{}, fmt.Errorf("unknown operation %q", req.Op)
}

func (p *probe) handleRDMA(req Request) (Response, error) {
	if p.device == nil {
		d, err := openDevice(req.Port.Device)
		if err != nil {
			return Response{}, err
		}
		p.device = d
	}
	switch req.Op {
	case OpVerb:
		resp, err := p.device.pdCycle().time(req.Duration)
		// Allocating and freeing a protection domain are two verbs.
		resp.Iterations *= 2
		return resp, err
	case OpConnectQP:
		return repeat(req.Duration, 1, func() (time.Duration, error) { return p.device.connectQPs(req.Port) })
	case OpManyQPs:
		return repeat(req.Duration, 1, func() (time.Duration, error) { return p.device.manyQPs(req.Port, req.Buffers.Threads, req.Pairs) })
	case OpConnectCM:
		return timeCM(req)
	default:
		return p.register(req.Buffers, req.Duration)
	}
}

// timeHostCall asks about the file system of a host's file, which no Sentry can answer alone.
func timeHostCall(d time.Duration) (Response, error) {
	file, err := os.Open(os.Args[0])
	if err != nil {
		return Response{}, err
	}
	defer file.Close()
	fd, stat := int(file.Fd()), new(unix.Statfs_t)
	return timeSyscall(d, func() error { return unix.Fstatfs(fd, stat) })
}

func timeSyscall(d time.Duration, call func() error) (Response, error) {
	const batch = 100 // hides the cost of reading the clock
	return repeat(d, batch, timed(func() error {
		for range batch {
			if err := call(); err != nil {
				return err
			}
		}
		return nil
	}))
}

// A step does some work and returns how long the part that counts took.
type step func() (time.Duration, error)

func timed(work func() error) step {
	return func() (time.Duration, error) {
		start := time.Now()
		err := work()
		return time.Since(start), err
	}
}

// repeat runs s at least once, and until d has passed. Each run counts as
// perStep iterations.
func repeat(d time.Duration, perStep int, s step) (Response, error) {
	var resp Response
	for start := time.Now(); resp.Iterations == 0 || time.Since(start) < d; {
		elapsed, err := s()
		if err != nil {
			return Response{}, err
		}
		resp.Iterations += perStep
		resp.Elapsed += elapsed
	}
	return resp, nil
}
