package boot

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/memory"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// What the statistics count besides verbs objects.
const (
	kindContext   = "context"
	kindEventFD   = "event_fd"
	kindCMChannel = "cm_channel"
	kindCMID      = "cm_id"
)

var purposes = []pin.Purpose{pin.ForRegion, pin.ForQueue, pin.ForGPU}

// accessNames names the bits of enum ib_uverbs_access_flags that grant a right.
var accessNames = []string{"local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind"}

// usage returns the sandbox's figures.
func (p *proxy) usage() api.Usage { return usageOf(p.account.Totals()) }

func usageOf(t account.Totals) api.Usage {
	usage := api.Usage{
		Pinned: t.Pinned, Peak: t.Peak, Limit: t.Limit, QueueMemory: t.QueueMemory, DeviceMemory: t.Used[account.DeviceMemory],
		Registered: map[string]uint64{pin.ForRegion.String(): t.Regions, pin.ForQueue.String(): t.Queues, pin.ForGPU.String(): t.GPU},
		Objects:    t.Objects,
		Refusals:   make(map[string]uint64),
	}
	putNonzero(usage.Objects, kindContext, t.Used[account.Contexts])
	putNonzero(usage.Objects, kindEventFD, t.Used[account.EventFDs])
	putNonzero(usage.Objects, kindCMChannel, t.Used[account.CMChannels])
	putNonzero(usage.Objects, kindCMID, t.Used[account.CMIDs])
	for reason, n := range t.Refusals {
		putNonzero(usage.Refusals, string(reason), n)
	}
	return usage
}

func putNonzero(counts map[string]uint64, key string, n uint64) {
	if n > 0 {
		counts[key] = n
	}
}

func (p *proxy) stats(k *kernel.Kernel, query api.StatsQuery) api.Stats {
	p.followMemoryLimit()
	p.review(p.allGrants())
	stats := api.Stats{Version: api.StatsVersion, Usage: p.usage(), Containers: []api.ContainerStats{}}
	containers := p.account.Containers()
	// Taken after the regions, so that none seems unmapped merely for being new.
	var mapped *pin.MappedPages
	if query.Regions {
		mapped = memory.MappedPages(k)
	}
	for _, held := range containers {
		c := p.container(held.ID)
		if c == nil || query.ContainerID != "" && query.ContainerID != c.id {
			continue
		}
		if query.ContainerID == "" && len(c.topology.Devices) == 0 && held.Totals.Peak == 0 {
			continue
		}
		entry := api.ContainerStats{
			ID: c.id, Name: held.Name, Devices: []string{}, States: make(map[string]string),
			Usage: usageOf(held.Totals), Processes: processesOf(held.Regions),
		}
		for _, dev := range c.topology.Devices {
			entry.Devices = append(entry.Devices, dev.Name)
			if state := c.account.Device(dev.Name).Admission(); state != account.Admitted {
				entry.States[dev.Name] = state.String()
			}
		}
		for _, peer := range held.Peers {
			entry.Peers = append(entry.Peers, api.Peer(peer))
		}
		if query.Regions {
			for _, region := range slices.Backward(held.Regions) {
				entry.Regions = append(entry.Regions, describeRegion(region, mapped.Touches(region)))
			}
		}
		stats.Containers = append(stats.Containers, entry)
	}
	return stats
}

func processesOf(regions []pin.RegionInfo) []api.Process {
	byPID := make(map[int32]api.Process)
	for _, region := range regions {
		sum := byPID[region.PID]
		byPID[region.PID] = api.Process{PID: region.PID, Command: region.Command, Pinned: sum.Pinned + region.Span, Regions: sum.Regions + 1}
	}
	processes := slices.AppendSeq([]api.Process{}, maps.Values(byPID))
	slices.SortFunc(processes, func(a, b api.Process) int { return cmp.Compare(a.PID, b.PID) })
	return processes
}

func describeRegion(region pin.RegionInfo, mapped bool) api.Region {
	access := []string{}
	for bit, name := range accessNames {
		if region.Access&(1<<bit) != 0 {
			access = append(access, name)
		}
	}
	if len(access) == 0 && region.Writable {
		// Queues and GPU pins have no access flags.
		access = append(access, accessNames[0])
	}
	return api.Region{
		PID: region.PID, Kind: region.Purpose.String(), Device: region.Device, Address: region.Start, Length: region.Length,
		Access: access, Age: time.Since(region.Created).Seconds(), Mapped: mapped,
	}
}
