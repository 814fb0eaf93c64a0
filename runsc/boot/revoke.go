package boot

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

const (
	// reviewPoll is how often the devices that are open are reviewed.
	reviewPoll = time.Second
	// commandPatience is how long a new order is left to the command that gave it, which reports
	// what it has revoked.
	commandPatience = 10 * time.Second
	// revokePatience is how long that command waits for the host to free what it has stopped.
	revokePatience = 4 * time.Second
)

// grant is one device of one container.
type grant struct {
	container *container
	device    *topology.Device
}

func (g grant) owner() uverbs.Owner { return g.container.owner(g.device) }

func (g grant) use() *account.Device { return g.container.account.Device(g.device.Name) }

func (g grant) isLetIn() bool { return g.use().Admission() != account.KeptOut }

// grants returns those of a container and of a card. An empty ID stands for all.
func (p *proxy) grants(containerID string, card orders.Card) (grants []grant) {
	for _, c := range p.allContainers() {
		for i := range c.topology.Devices {
			if dev := &c.topology.Devices[i]; cmp.Or(containerID, c.id) == c.id && card.Covers(orders.CardOf(dev)) {
				grants = append(grants, grant{c, dev})
			}
		}
	}
	return grants
}

func (p *proxy) allGrants() []grant { return p.grants("", orders.Card{}) }

// review brings grants into line with the node's orders, and with the devices that the host has
// now. It returns them.
func (p *proxy) review(grants []grant) []grant {
	p.reviewMu.Lock()
	defer p.reviewMu.Unlock()
	book := p.orders.current()
	var gone []grant
	for _, g := range grants {
		c, use := g.container, orders.Scope{Tenant: p.tenant, Card: orders.CardOf(g.device)}
		use.Container = cmp.Or(c.name, c.id)
		admission := book.Admission(use)
		reloads, present := c.view.Presence(g.device)
		if !present && admission == account.Admitted {
			admission = account.Lost
		}
		if !present || reloads != c.reloads[g.device.Index] {
			c.reloads[g.device.Index], gone = reloads, append(gone, g)
		}
		if g.use().SetAdmission(admission) != admission {
			p.log.Notef("admission", "container %s: %s is %v", c.id, g.device.Name, admission)
		}
	}
	// A driver that does not part its open files from a device waits for them to be closed.
	if gone = p.whichAreOpen(gone); len(gone) > 0 {
		p.log.Warnf("the host has lost %s", gone[0].device.Name)
		p.revoke(gone)
	}
	return grants
}

func (p *proxy) whichAreOpen(grants []grant) []grant {
	if len(grants) == 0 {
		return nil
	}
	open := p.files.Count()
	return slices.DeleteFunc(slices.Clone(grants), func(g grant) bool { return open[g.owner()] == 0 })
}

func (p *proxy) obey(args *api.Obedience) (api.Obeyed, error) {
	if args.ContainerID != "" && p.container(args.ContainerID) == nil {
		return api.Obeyed{}, errors.New("the container is not running")
	}
	grants := p.review(p.grants(args.ContainerID, args.Card))
	taken := slices.DeleteFunc(slices.Clone(grants), func(g grant) bool { return !args.Revoke && g.isLetIn() })
	result := api.Obeyed{States: make(map[string]account.Admission), Revoked: p.takeBack(taken)}
	for _, g := range p.grants(args.ContainerID, orders.Card{}) {
		result.Given = append(result.Given, orders.CardOf(g.device))
	}
	open := p.files.Count()
	for _, g := range grants {
		result.Open += open[g.owner()]
		result.States[g.device.Name] = max(result.States[g.device.Name], g.use().Admission())
	}
	for _, c := range p.account.Containers() {
		for _, region := range c.Regions {
			if _, inScope := result.States[region.Device]; inScope && cmp.Or(args.ContainerID, c.ID) == c.ID {
				result.Pinned += region.Span
			}
		}
	}
	result.Abandoned = p.account.Abandoned()
	return result, nil
}

// takeBack stops the traffic at once, and returns how many device files that concerned.
func (p *proxy) takeBack(grants []grant) int {
	p.awaitOpens()
	if len(grants) == 0 {
		return 0
	}
	uses := make(map[*account.Device]bool)
	for _, g := range grants {
		uses[g.use()] = true
	}
	connections := p.cmFiles.Revoke(uses)
	files := p.revoke(grants)
	slices.Concat(files, uverbs.Revocation{connections}).Wait(revokePatience)
	return len(files)
}

// awaitOpens waits for those that began before an admission changed.
func (p *proxy) awaitOpens() {
	p.opens.Lock()
	defer p.opens.Unlock()
}

func (p *proxy) revoke(grants []grant) uverbs.Revocation {
	// A program may open the device again as soon as it hears of this.
	generation, owners := p.files.Generation.Add(1), make(map[uverbs.Owner]bool)
	for _, g := range grants {
		owners[g.owner()] = true
	}
	for _, g := range p.whichAreOpen(grants) {
		g.container.view.SetGeneration(g.device.Index, generation)
		p.log.Topicf("revoke", "container %s: revoking %s", g.container.id, g.device.Name)
	}
	return p.files.Revoke(func(o uverbs.Owner) bool { return owners[o] })
}

// watch reviews the devices that are open, for as long as there are any.
func (p *proxy) watch() {
	if p.watching.Swap(true) {
		return
	}
	go func() {
		for {
			time.Sleep(reviewPoll)
			open := p.review(p.whichAreOpen(p.allGrants()))
			for _, owner := range slices.Compact(p.files.RevokeParted()) {
				p.log.Warnf("the host has lost %s", owner.Device.Name)
			}
			if out := slices.DeleteFunc(open, grant.isLetIn); len(out) > 0 && time.Since(p.orders.current().Changed).Abs() > commandPatience {
				p.takeBack(out)
			}
			p.watching.Store(false)
			if len(p.files.Count()) == 0 || p.watching.Swap(true) {
				return
			}
		}
	}()
}
