// Package orders holds what the operator has decided about a node: which cards are drained, and
// which tenants are kept out. runsc writes them, and each Sentry reads them.
package orders

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Card names a device in a way that outlasts a reload. The zero value is every card.
type Card struct {
	Device string `json:"device,omitempty"`
	// Bus is its PCI address, or the name of its sub-function. Software devices have none.
	Bus string `json:"bus_id,omitempty"`
}

// CardOf names a device.
func CardOf(dev *topology.Device) Card { return Card{dev.Name, dev.BusID()} }

// Covers reports whether c is, or includes, the other card.
func (c Card) Covers(other Card) bool {
	if c.Bus != "" && other.Bus != "" {
		return c.Bus == other.Bus
	}
	return c == Card{} || c.Device != "" && c.Device == other.Device
}

// IsCalled reports whether an operator who gives a name means this card.
func (c Card) IsCalled(name string) bool { return name == c.Device || name == c.Bus }

func (c Card) String() string { return cmp.Or(c.Device, c.Bus, "all devices") }

// Tenant names containers in a way that outlasts their restarts. The zero value is everyone.
type Tenant struct {
	// Pod is NAMESPACE/NAME. Only a sandbox that is no pod goes by its ID.
	Pod     string `json:"pod,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`
	// Container is a name, or else an ID. It is empty for the whole sandbox.
	Container string `json:"container,omitempty"`
}

// TenantOf names a whole sandbox. pod may be empty.
func TenantOf(pod, sandboxID string) Tenant {
	if pod != "" {
		return Tenant{Pod: pod}
	}
	return Tenant{Sandbox: sandboxID}
}

func (t Tenant) covers(other Tenant) bool {
	return t.Pod == other.Pod && t.Sandbox == other.Sandbox && (t.Container == "" || t.Container == other.Container) || t == Tenant{}
}

// Name is what the commands take for the tenant's sandbox.
func (t Tenant) Name() string { return cmp.Or(t.Pod, t.Sandbox) }

// Scope is some tenants' use of some cards.
type Scope struct {
	Tenant
	Card
}

func (s Scope) covers(other Scope) bool {
	return s.Tenant.covers(other.Tenant) && s.Covers(other.Card)
}

func (s Scope) overlaps(other Scope) bool {
	return (s.Tenant.covers(other.Tenant) || other.Tenant.covers(s.Tenant)) && (s.Covers(other.Card) || other.Covers(s.Card))
}

// Order holds until a later one covers it. One that admits is an exception to a wider one.
type Order struct {
	Scope
	State account.Admission `json:"state"`
	Since time.Time         `json:"since"`
}

// Book holds the orders, oldest first. Neither list can lift an order in the other.
type Book struct {
	Version int       `json:"version"`
	Changed time.Time `json:"changed"`
	Cards   []Order   `json:"cards"`
	Tenants []Order   `json:"tenants"`
}

func (b *Book) listFor(s Scope) *[]Order {
	if s.Tenant == (Tenant{}) {
		return &b.Cards
	}
	return &b.Tenants
}

// All returns both lists.
func (b *Book) All() []Order { return slices.Concat(b.Cards, b.Tenants) }

// Give enters an order.
func (b *Book) Give(s Scope, state account.Admission) {
	var kept []Order
	for _, o := range append(slices.DeleteFunc(*b.listFor(s), func(o Order) bool { return s.covers(o.Scope) }), Order{s, state, time.Now().UTC()}) {
		if o.State != account.Admitted || slices.ContainsFunc(kept, func(wider Order) bool { return wider.State != account.Admitted && wider.overlaps(o.Scope) }) {
			kept = append(kept, o)
		}
	}
	*b.listFor(s) = kept
}

// Bars reports whether nothing has been lifted of an order for this scope.
func (b *Book) Bars(s Scope) bool {
	for _, o := range slices.Backward(*b.listFor(s)) {
		switch {
		case o.State == account.Admitted && o.overlaps(s):
			return false
		case o.covers(s):
			return true
		}
	}
	return false
}

// Admission returns what holds for one container and one card.
func (b *Book) Admission(use Scope) account.Admission {
	latest := func(list []Order) account.Admission {
		for _, o := range slices.Backward(list) {
			if o.covers(use) {
				return o.State
			}
		}
		return account.Admitted
	}
	return max(latest(b.Cards), latest(b.Tenants))
}
