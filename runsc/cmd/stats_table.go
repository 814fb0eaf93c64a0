package cmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// formatStats lays stats out as tables, and leaves out those without rows.
func formatStats(stats *api.Stats) string {
	title := "Sandbox " + printable(stats.Sandbox)
	if stats.Pod != "" {
		title += ", pod " + printable(stats.Namespace+"/"+stats.Pod)
	}
	budgets := [][]string{usageRow("(sandbox)", stats.Usage)}
	memory := memoryRows("(sandbox)", stats.Usage)
	var processes, regions, states, peers [][]string
	for _, c := range stats.Containers {
		name := cmp.Or(c.Name, fmt.Sprintf("%.12s", c.ID))
		budgets = append(budgets, usageRow(name, c.Usage))
		memory = append(memory, memoryRows(name, c.Usage)...)
		for _, p := range c.Processes {
			processes = append(processes, []string{name, fmt.Sprint(p.PID), p.Command, pin.Size(p.Pinned).String(), fmt.Sprint(p.Regions)})
		}
		for _, device := range slices.Sorted(maps.Keys(c.States)) {
			states = append(states, []string{name, device, c.States[device]})
		}
		for _, p := range c.Peers {
			peers = append(peers, []string{name, p.Device, p.Address, fmt.Sprint(p.Objects)})
		}
		for _, r := range c.Regions {
			regions = append(regions, regionRow(name, r))
		}
	}
	return title + "\n" +
		statsTable("CONTAINER PINNED PEAK LIMIT REFUSALS OBJECTS", budgets) +
		statsTable("CONTAINER DEVICE STATE", states) +
		statsTable("CONTAINER REGIONS QUEUES GPU HOST-QUEUES DEVICE-MEMORY", memory) +
		statsTable("CONTAINER PID COMMAND REGISTERED REGIONS", processes) +
		statsTable("CONTAINER DEVICE PEER OBJECTS", peers) +
		statsTable("CONTAINER PID KIND DEVICE ADDRESS SIZE RIGHTS AGE STATE", regions)
}

func formatNodeStats(node *api.NodeStats) string {
	state := formatOrders(slices.Concat(node.Cards, node.Tenants))
	if node.Error != "" {
		state += "\nError: " + printable(node.Error) + "\n"
	}
	if len(node.Sandboxes) == 0 && node.Limit == 0 {
		return "No sandbox with RDMA is running.\n" + state
	}
	title := fmt.Sprintf("Node: %v pinned", pin.Size(node.Pinned))
	if node.Limit != 0 {
		title += fmt.Sprintf(", of a budget of %v", pin.Size(node.Limit))
	}
	var rows [][]string
	for _, s := range node.Sandboxes {
		pod, states := "", make(map[string]bool)
		if s.Pod != "" {
			pod = s.Namespace + "/" + s.Pod
		}
		for _, c := range s.Containers {
			for _, state := range c.States {
				states[state] = true
			}
		}
		// The objects would make the line too long.
		usage := usageRow(fmt.Sprintf("%.12s", s.Sandbox), s.Usage)[:5]
		state := cmp.Or(s.Error, strings.Join(slices.Sorted(maps.Keys(states)), ","), "open")
		rows = append(rows, slices.Concat([]string{pod}, usage, []string{state}))
	}
	return title + "\n" + statsTable("POD SANDBOX PINNED PEAK LIMIT REFUSALS STATE", rows) + state
}

func formatOrders(list []orders.Order) string {
	var rows [][]string
	for _, o := range list {
		rows = append(rows, []string{cmp.Or(o.Name(), "(everyone)"), o.Container, cmp.Or(o.Device, "(all)"), o.State.String(), o.Since.Format(time.RFC3339)})
	}
	return statsTable("TENANT CONTAINER DEVICE ORDER SINCE", rows)
}

func usageRow(name string, u api.Usage) []string {
	var refusals uint64
	for _, n := range u.Refusals {
		refusals += n
	}
	refused := fmt.Sprint(refusals)
	if refusals > 0 {
		refused += " (" + formatCounts(u.Refusals) + ")"
	}
	return []string{name, pin.Size(u.Pinned).String(), pin.Size(u.Peak).String(), pin.Size(u.Limit).String(), refused, formatCounts(u.Objects)}
}

// memoryRows returns no row if regions are all that there is to show.
func memoryRows(name string, u api.Usage) [][]string {
	sizes := []uint64{
		u.Registered[pin.ForRegion.String()], u.Registered[pin.ForQueue.String()], u.Registered[pin.ForGPU.String()],
		u.QueueMemory, u.DeviceMemory,
	}
	if slices.Max(sizes[1:]) == 0 {
		return nil
	}
	row := []string{name}
	for _, size := range sizes {
		row = append(row, pin.Size(size).String())
	}
	return [][]string{row}
}

func regionRow(container string, r api.Region) []string {
	state := "mapped"
	if !r.Mapped {
		state = "UNMAPPED"
	}
	age := time.Duration(r.Age) * time.Second
	return []string{
		container, fmt.Sprint(r.PID), r.Kind, r.Device, fmt.Sprintf("%#x", r.Address), pin.Size(r.Length).String(),
		strings.Join(r.Access, ","), age.String(), state,
	}
}

func formatCounts(counts map[string]uint64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, counts[name]))
	}
	return strings.Join(parts, " ")
}

func statsTable(header string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range slices.Insert(rows, 0, strings.Fields(header)) {
		for i, cell := range row {
			row[i] = cmp.Or(printable(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
	return "\n" + text.String()
}

// printable escapes text, since a process chooses its own name and the
// operator's terminal obeys control characters.
func printable(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
