package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
)

// protocolVersion rises with any change to what crosses to a peer.
const protocolVersion = 1

// hello opens a connection to a peer. Without Start, it asks for a description.
type hello struct {
	Version int
	Config  Config
	Start   *Options
}

type answer struct {
	Error       string
	Description Description
	Reply       Reply
}

// Peer is another machine. Each of its containers has one connection, and is
// removed when that ends, however it ends.
type Peer struct {
	// Command is a shell command that runs this program on the peer.
	Command string
	Config  Config
}

type peerContainer struct {
	process *process
}

func (p *Peer) connect(ctx context.Context, start *Options) (*peerContainer, answer, error) {
	proc, err := startProcess([]string{"sh", "-c", p.Command + " serve"})
	if err != nil {
		return nil, answer{}, err
	}
	c := &peerContainer{process: proc}
	a, err := c.ask(ctx, hello{Version: protocolVersion, Config: p.Config, Start: start})
	if err != nil {
		return nil, answer{}, errors.Join(err, c.Close())
	}
	return c, a, nil
}

// Describe implements Host.
func (p *Peer) Describe(ctx context.Context) (Description, error) {
	c, a, err := p.connect(ctx, nil)
	if err != nil {
		return Description{}, err
	}
	return a.Description, c.Close()
}

// Start implements Host.
func (p *Peer) Start(ctx context.Context, opts Options) (Container, error) {
	c, _, err := p.connect(ctx, &opts)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *peerContainer) ask(ctx context.Context, request any) (answer, error) {
	var a answer
	if err := c.process.exchange(ctx, request, &a); err != nil {
		return answer{}, fmt.Errorf("on the peer: %w", err)
	}
	if a.Error != "" {
		return answer{}, fmt.Errorf("on the peer: %s", a.Error)
	}
	return a, nil
}

// Call implements Container.
func (c *peerContainer) Call(ctx context.Context, req probe.Request) (Reply, error) {
	a, err := c.ask(ctx, req)
	return a.Reply, err
}

// Close implements Container.
func (c *peerContainer) Close() error {
	c.process.stop(4 * stopGrace)
	return nil
}

// Serve is the far end of a Peer.
func Serve(ctx context.Context, in io.Reader, out io.Writer, newHost func(Config) Host) (err error) {
	decoder := json.NewDecoder(in)
	send := func(a answer, err error) error {
		if err != nil {
			a.Error = err.Error()
		}
		return json.NewEncoder(out).Encode(a)
	}
	var h hello
	if err := decoder.Decode(&h); err != nil {
		return fmt.Errorf("reading the greeting: %w", err)
	}
	if h.Version != protocolVersion {
		return send(answer{}, errors.New("rdmaproxy-bench differs between the hosts; install the same release on both"))
	}
	host := newHost(h.Config)
	if h.Start == nil {
		d, err := host.Describe(ctx)
		return send(answer{Description: d}, err)
	}

	// Reading ahead notices a lost connection even in the middle of a call.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	requests := make(chan probe.Request)
	go func() {
		defer cancel()
		for {
			var req probe.Request
			if decoder.Decode(&req) != nil {
				return
			}
			select {
			case requests <- req:
			case <-ctx.Done():
				return
			}
		}
	}()

	c, err := host.Start(ctx, *h.Start)
	if err != nil {
		return send(answer{}, err)
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	for err = send(answer{}, nil); err == nil; {
		select {
		case <-ctx.Done():
			return nil
		case req := <-requests:
			reply, callErr := c.Call(ctx, req)
			err = send(answer{Reply: reply}, callErr)
		}
	}
	return err
}
