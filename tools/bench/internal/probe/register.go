package probe

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// State is the history of a buffer when it is registered.
type State string

const (
	// Touched memory has been written to and registered before. Registering
	// and deregistering are both timed.
	Touched State = "touched"
	// Fresh memory has been written to but never registered, so that page
	// tables which the first registration fills are still empty. Registering
	// and deregistering are both timed.
	Fresh State = "fresh"
	// Untouched memory has only been mapped. Registering alone is timed.
	Untouched State = "untouched"
)

// Buffers describes the memory of a registration measure.
type Buffers struct {
	// Size is the length of each thread's buffer.
	Size       int
	Threads    int
	State      State
	SmallPages bool
	// Keep leaves Touched buffers mapped for the next request.
	Keep bool
}

const hugePageSize = 2 << 20

// bufferSet is a buffer for each thread.
type bufferSet struct {
	spec     Buffers
	mappings [][]byte
	buffers  [][]byte
}

func mapBuffers(spec Buffers) (*bufferSet, error) {
	set := &bufferSet{spec: spec}
	for range spec.Threads {
		if err := set.add(); err != nil {
			return nil, errors.Join(err, set.unmap())
		}
	}
	return set, nil
}

func (s *bufferSet) add() error {
	// The slack lets the buffer start and end on a huge page of its own.
	mapping, err := unix.Mmap(-1, 0, s.spec.Size+2*hugePageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("mapping %d bytes: %w", s.spec.Size, err)
	}
	s.mappings = append(s.mappings, mapping)
	advice := unix.MADV_HUGEPAGE
	if s.spec.SmallPages {
		advice = unix.MADV_NOHUGEPAGE
	}
	if err := unix.Madvise(mapping, advice); err != nil {
		return fmt.Errorf("choosing the page size (has the kernel transparent huge pages?): %w", err)
	}
	buffer := mapping[-address(mapping)%hugePageSize:][:s.spec.Size]
	if s.spec.State != Untouched {
		for i := 0; i < len(buffer); i += os.Getpagesize() {
			buffer[i] = 1
		}
	}
	s.buffers = append(s.buffers, buffer)
	return nil
}

func (s *bufferSet) unmap() error {
	var err error
	for _, m := range s.mappings {
		err = errors.Join(err, unix.Munmap(m))
	}
	return err
}

// each runs work on every buffer at once.
func (s *bufferSet) each(work func(i int, buffer []byte) error) error {
	errs := make([]error, len(s.buffers))
	var others sync.WaitGroup
	for i := 1; i < len(s.buffers); i++ {
		others.Go(func() { errs[i] = work(i, s.buffers[i]) })
	}
	errs[0] = work(0, s.buffers[0])
	others.Wait()
	return errors.Join(errs...)
}

func (p *probe) release() error {
	set := p.kept
	if set == nil {
		return nil
	}
	p.kept = nil
	return set.unmap()
}

// register reports the mean time that a thread takes for its buffer.
func (p *probe) register(spec Buffers, d time.Duration) (Response, error) {
	if spec.Size < 1 || spec.Threads < 1 {
		return Response{}, fmt.Errorf("cannot register %d bytes on %d threads", spec.Size, spec.Threads)
	}
	if p.kept != nil && p.kept.spec != spec {
		if err := p.release(); err != nil {
			return Response{}, err
		}
	}
	if spec.State != Touched {
		return repeat(d, 1, func() (time.Duration, error) { return p.registerOnce(spec) })
	}
	if p.kept == nil {
		set, err := mapBuffers(spec)
		if err != nil {
			return Response{}, err
		}
		p.kept = set
		if _, err := p.cycle(set, 0); err != nil {
			return Response{}, errors.Join(err, p.release())
		}
	}
	resp, err := p.cycle(p.kept, d)
	if !spec.Keep {
		err = errors.Join(err, p.release())
	}
	return resp, err
}

// cycle registers and deregisters each buffer, on its own thread, for d.
func (p *probe) cycle(set *bufferSet, d time.Duration) (Response, error) {
	threads := make([]Response, len(set.buffers))
	err := set.each(func(i int, buffer []byte) (err error) {
		threads[i], err = p.device.regionCycle(buffer).time(d)
		return err
	})
	var total Response
	for _, t := range threads {
		total.Iterations += t.Iterations
		total.Elapsed += t.Elapsed
	}
	return total, err
}

// registerOnce times the first registration of new buffers.
func (p *probe) registerOnce(spec Buffers) (elapsed time.Duration, err error) {
	set, err := mapBuffers(spec)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, set.unmap()) }()
	if spec.State == Fresh {
		resp, err := p.cycle(set, 0)
		return resp.Elapsed / time.Duration(spec.Threads), err
	}

	regions := make([]uintptr, spec.Threads)
	elapsed, err = timed(func() error {
		return set.each(func(i int, buffer []byte) (err error) {
			regions[i], err = p.device.register(buffer)
			return err
		})
	})()
	for _, mr := range regions {
		if mr != 0 {
			err = errors.Join(err, p.device.deregister(mr))
		}
	}
	return elapsed, err
}
