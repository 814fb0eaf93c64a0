package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card"
)

const (
	// lowMemory is how much of the guest's RAM lies below 4 GiB. The rest starts there.
	lowMemory = 2 << 30
	// maxViolations is how many of them a job's error lists.
	maxViolations = 10
)

// cardBay holds the cards of one boot, and is their witness.
type cardBay struct {
	dir       string
	listeners []*net.UnixListener
	playing   sync.WaitGroup

	mu         sync.Mutex
	violations []error // guarded by mu
}

func checkCards(job Job) error {
	for _, kind := range job.Cards {
		if !slices.Contains(card.Kinds, kind) {
			return fmt.Errorf("no card %q: the lab has %v", kind, card.Kinds)
		}
		if kind == card.EFA && job.Kernel == OldKernel {
			return fmt.Errorf("the lab has no EFA driver for Linux %s", OldKernel)
		}
	}
	return nil
}

// cardSocket is where QEMU finds a card.
func cardSocket(dir string, i int) string { return filepath.Join(dir, fmt.Sprint("card", i)) }

// startCards plays each card from when QEMU connects until it hangs up.
func (im *Image) startCards(dir string, kinds []card.Kind, lineRate float64) (*cardBay, error) {
	bay := &cardBay{dir: dir}
	if len(kinds) == 0 {
		return bay, nil
	}
	fabric, err := card.NewFabric(filepath.Join(im.dir, "firmware.o"))
	if err != nil {
		return nil, err
	}
	fabric.SetLineRate(lineRate * 1e6)
	for i, kind := range kinds {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: cardSocket(dir, i)})
		if err != nil {
			return nil, errors.Join(err, bay.stop())
		}
		bay.listeners = append(bay.listeners, listener)
		play := fabric.Add(kind, bay)
		bay.playing.Go(func() {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			defer conn.Close()
			if err := play(conn); err != nil {
				bay.Violation(err.Error())
			}
		})
	}
	return bay, nil
}

// stop waits for the cards, once QEMU has gone, and returns what they saw.
func (b *cardBay) stop() error {
	for _, listener := range b.listeners {
		listener.Close()
	}
	b.playing.Wait()
	return errors.Join(b.violations...)
}

// Violation implements card.Witness. It speaks at once, so that the line stands
// beside the output of the test at fault.
func (b *cardBay) Violation(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.violations) < maxViolations {
		b.violations = append(b.violations, errors.New("a card reports: "+text))
		progress.Print("a card reports: ", text)
	}
}

// Holds implements card.Witness. The guest reads the page frame numbers from
// /run/lab/held-pages.
func (b *cardBay) Holds(offsets []uint64) {
	var text strings.Builder
	for _, addr := range offsets {
		if addr >= lowMemory {
			addr += 4<<30 - lowMemory
		}
		fmt.Fprintln(&text, addr>>12)
	}
	if err := os.WriteFile(filepath.Join(b.dir, "held-pages"), []byte(text.String()), 0o644); err != nil {
		b.Violation(err.Error())
	}
}
