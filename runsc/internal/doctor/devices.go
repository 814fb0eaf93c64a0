package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

const checkGIDs = "gids"

// Path is a way to send through a device.
type Path struct {
	Device *topology.Device
	Port   uint32
	GID    int
}

// checkDevices also returns a path through each device that may work.
func (h *Host) checkDevices(only string) ([]Finding, []Path) {
	if h.RDMAErr != nil {
		return []Finding{{Check: "modules", Status: Fail, Message: h.RDMAErr.Error(), Fix: h.loadDriver()}}, nil
	}
	findings := append(h.checkModules(), h.checkMode())
	var (
		paths []Path
		names []string
	)
	for i := range h.RDMA.Devices {
		dev := &h.RDMA.Devices[i]
		names = append(names, dev.Name)
		if only != "" && dev.Name != only {
			continue
		}
		found, path := h.checkDevice(dev)
		for _, f := range found {
			f.Device = dev.Name
			findings = append(findings, f)
		}
		if path != nil {
			paths = append(paths, *path)
		}
	}
	switch {
	case len(names) == 0:
		findings = append(findings, Finding{
			Check: "devices", Status: Fail, Fix: h.loadDriver(),
			Message: "this network namespace has no RDMA device; its driver's module may not be loaded",
		})
	case only != "" && !slices.Contains(names, only):
		findings = append(findings, Finding{
			Check: "devices", Status: Fail, Fix: "runsc rdma doctor --device " + names[0],
			Message: fmt.Sprintf("there is no device %s; the host has %s", only, strings.Join(names, ", ")),
		})
	}
	return findings, paths
}

// loadDriver returns a command that gives the host an RDMA device.
func (h *Host) loadDriver() string {
	// Each RDMA module rests on a module that drives the card's Ethernet side.
	for _, pair := range [][2]string{{"mlx5_core", "mlx5_ib"}, {"bnxt_en", "bnxt_re"}, {"ice", "irdma"}, {"idpf", "irdma"}, {"i40e", "irdma"}, {"ena", "efa"}} {
		if cards, _ := filepath.Glob(filepath.Join(h.Root, "sys/bus/pci/drivers", pair[0], "*:*")); len(cards) > 0 {
			return "modprobe -a ib_uverbs rdma_ucm " + pair[1]
		}
	}
	return "modprobe -a ib_uverbs rdma_ucm rdma_rxe && rdma link add rxe0 type rxe netdev INTERFACE"
}

func (h *Host) checkModules() []Finding {
	switch {
	case h.RDMA.VerbsABI == 0:
		return []Finding{{Check: "modules", Status: Fail, Message: "ib_uverbs is not loaded", Fix: "modprobe -a ib_uverbs rdma_ucm"}}
	case h.RDMA.CM == nil:
		return []Finding{{Check: "modules", Status: Warn, Message: "rdma_ucm is not loaded, so programs that use librdmacm fail", Fix: "modprobe rdma_ucm"}}
	}
	findings := []Finding{{Check: "modules", Status: OK, Message: "ib_uverbs and rdma_ucm are loaded"}}
	if f := h.checkNode(*h.RDMA.CM); f != nil {
		f.Status = Warn
		findings = append(findings, *f)
	}
	return findings
}

func (h *Host) checkMode() Finding {
	if h.RDMA.Exclusive {
		return Finding{Check: "namespaces", Status: OK, Message: "exclusive mode: move a device into a sandbox's network namespace before its container starts"}
	}
	return Finding{Check: "namespaces", Status: OK, Message: "shared mode: any sandbox can be given any device"}
}

// checkNode returns nil if the host has the right node for dev.
func (h *Host) checkNode(dev topology.CharDev) *Finding {
	var stat unix.Stat_t
	err := unix.Stat(filepath.Join(h.Root, dev.Path()), &stat)
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(dev.Major, dev.Minor) {
		return nil
	}
	f := &Finding{
		Check: "devices", Status: Fail, Message: fmt.Sprintf("%s is not the character device %d:%d", dev.Path(), dev.Major, dev.Minor),
		Fix: fmt.Sprintf("mkdir -p %s && rm -f %[2]s && mknod -m 666 %[2]s c %d %d", topology.DevDir, dev.Path(), dev.Major, dev.Minor),
	}
	if os.IsNotExist(err) {
		f.Message = dev.Path() + " is missing"
	}
	return f
}

// checkDevice stops at the first fault that rules the device out.
func (h *Host) checkDevice(dev *topology.Device) ([]Finding, *Path) {
	if dev.Uverbs.Name == "" {
		return []Finding{{Check: "devices", Status: Fail, Message: "it has no uverbs node", Fix: "modprobe ib_uverbs"}}, nil
	}
	if f := h.checkNode(dev.Uverbs); f != nil {
		return []Finding{*f}, nil
	}
	findings := []Finding{{Check: "devices", Status: OK, Message: dev.Uverbs.Path()}}
	if err := h.RequireDriver(dev.DriverID); err != nil {
		return append(findings, Finding{
			Check: "drivers", Status: Fail, Message: err.Error(),
			Fix: "runsc rdma drivers  # and use a device with one of those",
		}), nil
	}
	findings = append(findings, Finding{Check: "drivers", Status: OK, Message: dev.DriverID.String() + " is supported"})

	var path *Path
	for i := range dev.Ports {
		port := &dev.Ports[i]
		state := h.checkPort(dev, port)
		findings = append(findings, state)
		if state.Status != OK {
			continue
		}
		gids, index := h.checkPortGIDs(dev, port)
		findings = append(findings, gids)
		if path == nil || gids.Status == OK && path.GID == 0 && index != 0 {
			path = &Path{Device: dev, Port: port.Number, GID: index}
		}
	}
	if len(dev.Ports) == 0 {
		findings = append(findings, Finding{Check: "ports", Status: Fail, Message: "it reports no port", Fix: "dmesg  # for its driver's errors"})
	}
	return findings, path
}

func (h *Host) checkPort(dev *topology.Device, port *topology.Port) Finding {
	status, err := h.RDMA.PortStatus(dev, port)
	f := Finding{Check: "ports", Status: Fail, Message: fmt.Sprintf("port %d is %v", port.Number, status.State)}
	const physLinkUp = 5
	switch {
	case err != nil:
		f.Message, f.Fix = fmt.Sprintf("port %d cannot be queried: %v", port.Number, err), "dmesg  # for its driver's errors"
	case status.State == topology.PortActive:
		f.Status = OK
	case port.InfiniBand() && status.PhysState == physLinkUp:
		f.Message, f.Fix = f.Message+": the fabric has no subnet manager", "systemctl start opensm"
	case port.InfiniBand():
		f.Fix = fmt.Sprintf("ibportstate -C %[1]s -P %[2]d -D 0 %[2]d enable  # and check the cable", dev.Name, port.Number)
	default:
		f.Fix = fmt.Sprintf("ip link set %s up  # and check the cable", cmp.Or(port.Netdev, "INTERFACE"))
	}
	return f
}

// checkPortGIDs also returns the index of the best GID to send from.
func (h *Host) checkPortGIDs(dev *topology.Device, port *topology.Port) (Finding, int) {
	attr := func(table string, index int) string {
		text, _ := h.RDMA.ReadAttr(dev, fmt.Sprintf("%s/%s/%d", port.Dir(), table, index))
		return strings.TrimSpace(text)
	}
	if dev.Protocol != "roce" {
		// Only RoCE takes its GIDs from IP addresses.
		return Finding{Check: checkGIDs, Status: OK, Message: fmt.Sprintf("port %d has GID %s", port.Number, attr("gids", 0))}, 0
	}
	for index := range port.GIDs {
		gid, err := netip.ParseAddr(attr("gids", index))
		if err == nil && gid.Unmap().IsGlobalUnicast() && attr("gid_attrs/types", index) == "RoCE v2" {
			return Finding{Check: checkGIDs, Status: OK, Message: fmt.Sprintf("port %d has GID %d for %v", port.Number, index, gid.Unmap())}, index
		}
	}
	iface := cmp.Or(port.Netdev, "INTERFACE")
	return Finding{
		Check: checkGIDs, Status: Warn, Fix: "ip address add ADDRESS/PREFIX dev " + iface,
		Message: fmt.Sprintf("port %d has no GID for an IP address, since its interface has no address", port.Number),
	}, 0
}
