package boot

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// lossPoll is how often the host is asked whether it has lost a device that is open.
const lossPoll = time.Second

// grant is one device of one container.
type grant struct {
	container *container
	device    *topology.Device
}

func (g grant) owner() uverbs.Owner { return g.container.owner(g.device) }

func (g grant) use() *account.Device { return g.container.account.Device(g.device.Name) }

// scopedAdmission names containers and devices. An empty member names all, also future ones.
type scopedAdmission struct {
	container, device string
	account.Admission
}

func (p *proxy) setAdmission(scope scopedAdmission) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.admissions = append(p.admissions, scope)
	for _, c := range p.containers {
		p.admitLocked(c)
	}
}

func (p *proxy) admitLocked(c *container) {
	for _, dev := range c.topology.Devices {
		admission, key := account.Admitted, cmp.Or(c.name, c.id)
		for _, scope := range p.admissions {
			if cmp.Or(scope.container, key) == key && cmp.Or(scope.device, dev.Name) == dev.Name {
				admission = scope.Admission
			}
		}
		c.account.Device(dev.Name).SetAdmission(admission)
	}
}

// grants returns those of a container and of a device. Empty names stand for all.
func (p *proxy) grants(containerID, device string) (grants []grant) {
	for _, c := range p.allContainers() {
		for i, dev := range c.topology.Devices {
			if cmp.Or(containerID, c.id) == c.id && cmp.Or(device, dev.Name) == dev.Name {
				grants = append(grants, grant{c, &c.topology.Devices[i]})
			}
		}
	}
	return grants
}

func deviceNames(grants []grant) (names []string) {
	for _, g := range grants {
		names = append(names, g.device.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (p *proxy) withdraw(args *api.Withdrawal) (api.Withdrawn, error) {
	scope := scopedAdmission{device: args.Device}
	if args.ContainerID != "" {
		c := p.container(args.ContainerID)
		if c == nil {
			return api.Withdrawn{}, errors.New("the container is not running")
		}
		scope.container = cmp.Or(c.name, c.id)
	}
	grants := p.grants(args.ContainerID, args.Device)
	result := api.Withdrawn{Devices: deviceNames(grants), Given: deviceNames(p.grants(args.ContainerID, ""))}
	if args.Device != "" && len(grants) == 0 {
		return result, nil
	}
	if args.Admission != nil {
		scope.Admission = *args.Admission
		p.setAdmission(scope)
		p.log.Notef("admission", "%s of %s: %v, by the operator", cmp.Or(args.Device, "all devices"), cmp.Or(args.ContainerID, "the sandbox"), *args.Admission)
	}
	p.awaitOpens()
	if args.Revoke {
		for _, g := range grants {
			// On iWARP a queue pair outlasts its connection, so that goes first.
			p.cmFiles.Revoke(g.container.account, func(index uint32) bool { return index == g.device.Index })
		}
		revocation := p.revoke(grants)
		revocation.Wait(savePatience)
		result.Revoked = len(revocation)
	}
	open := p.files.Count()
	for _, g := range grants {
		result.Open += open[g.owner()]
	}
	result.Pinned, result.Abandoned = p.pinnedOn(args.ContainerID, args.Device), p.account.Abandoned()
	return result, nil
}

func (p *proxy) pinnedOn(containerID, device string) (bytes uint64) {
	for _, c := range p.account.Containers() {
		for _, region := range c.Regions {
			if cmp.Or(containerID, c.ID) == c.ID && region.Device != "" && cmp.Or(device, region.Device) == region.Device {
				bytes += region.Span
			}
		}
	}
	return bytes
}

func (p *proxy) awaitOpens() {
	p.opens.Lock()
	defer p.opens.Unlock()
}

func (p *proxy) revoke(grants []grant) uverbs.Revocation {
	// A program may open the device again as soon as it hears of this.
	generation, owners := p.files.Generation.Add(1), make(map[uverbs.Owner]bool)
	open := p.files.Count()
	for _, g := range grants {
		owners[g.owner()] = true
		if open[g.owner()] > 0 {
			g.container.view.SetGeneration(g.device.Index, generation)
			p.log.Topicf("revoke", "container %s: revoking %s", g.container.id, g.device.Name)
		}
	}
	return p.files.Revoke(func(o uverbs.Owner) bool { return owners[o] })
}

// watchForLoss lets go of devices that the host loses, for as long as any is open.
func (p *proxy) watchForLoss() {
	if p.watching.Swap(true) {
		return
	}
	go func() {
		for {
			time.Sleep(lossPoll)
			p.revokeLost()
			p.watching.Store(false)
			if len(p.files.Count()) == 0 || p.watching.Swap(true) {
				return
			}
		}
	}()
}

// revokeLost asks in two ways. Some drivers part their open files from a device that
// goes. The others only take its node out of sysfs, and wait for the files to be closed.
func (p *proxy) revokeLost() {
	for _, owner := range slices.Compact(p.files.RevokeParted()) {
		p.log.Warnf("the host has lost %s", owner.Device.Name)
	}
	open := p.files.Count()
	lost := slices.DeleteFunc(p.grants("", ""), func(g grant) bool { return open[g.owner()] == 0 || !g.container.isLost(g.device) })
	if len(lost) > 0 {
		p.log.Warnf("the host has lost %s", strings.Join(deviceNames(lost), ", "))
		p.revoke(lost)
	}
}
