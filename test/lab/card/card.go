// Package card plays RDMA cards for QEMU, which the kernel's unmodified drivers
// then drive. The firmware is a reading of those drivers, so what runs on it is
// tested against them, and not against hardware.
package card

import (
	"fmt"
	"net"
	"sync"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/efa"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/mlx5"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

// Kind names a model of card.
type Kind string

// The kinds.
const (
	ConnectXRoCE       Kind = "mlx5"
	ConnectXInfiniBand Kind = "mlx5-ib"
	// ConnectXEverything has RoCE, and tells programs of each capability that a library looks for.
	ConnectXEverything Kind = "mlx5-all"
	EFA                Kind = "efa"
)

// Kinds lists them all.
var Kinds = []Kind{ConnectXRoCE, ConnectXInfiniBand, ConnectXEverything, EFA}

// Witness hears what a card sees of the guest's memory.
type Witness = pci.Witness

// ReportRegister is a byte of a card's configuration space. A write to it has
// the card tell its Witness which pages it holds.
const ReportRegister = pci.ReportRegister

// Fabric is one machine's cards. Those of a kind reach each other.
type Fabric struct {
	// mu guards all cards, since a transfer works on two.
	mu      sync.Mutex
	headers *layout.Headers
	mlx5    mlx5.Network
	efa     efa.Network
}

// NewFabric takes the object file that describes the firmware's structures.
func NewFabric(firmware string) (*Fabric, error) {
	headers, err := layout.Load(firmware)
	if err != nil {
		return nil, fmt.Errorf("reading the cards' layouts: %w", err)
	}
	return &Fabric{headers: headers}, nil
}

// SetLineRate limits each ConnectX to some bytes a second. It comes before any Add.
func (f *Fabric) SetLineRate(rate float64) { f.mlx5.LineRate = rate }

// Add returns a function that plays a new card until QEMU hangs up.
func (f *Fabric) Add(kind Kind, witness Witness) func(*net.UnixConn) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var card interface {
		pci.Model
		Serve(*net.UnixConn, pci.Model, sync.Locker) error
	}
	if kind == EFA {
		card = f.efa.Add(f.headers, witness)
	} else {
		connectX := f.mlx5.Add(f.headers, witness, &f.mu, kind != ConnectXInfiniBand)
		connectX.OffersEverything, card = kind == ConnectXEverything, connectX
	}
	return func(conn *net.UnixConn) error { return card.Serve(conn, card, &f.mu) }
}
