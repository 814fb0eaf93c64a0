package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

// checkSystem checks what does not depend on a device.
func (h *Host) checkSystem() []Finding {
	return slices.Concat(
		[]Finding{h.checkKernel(), h.checkPrivilege()},
		h.checkSidecars(),
		[]Finding{h.checkMemlock(), h.checkCgroups(), h.checkHugePages(), h.checkMapCount()},
		h.checkGPU(),
	)
}

func (h *Host) checkKernel() Finding {
	release := h.read("proc/sys/kernel/osrelease")
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 12) {
		// A distribution may have backported the calls, so the transfer decides.
		return Finding{
			Check: "kernel", Status: Warn, Fix: "apt install linux-image-generic && reboot",
			Message: "Linux " + release + " is older than 5.12, which brought mount_setattr and dma-buf regions",
		}
	}
	return Finding{Check: "kernel", Status: OK, Message: "Linux " + release}
}

// field returns the submatch of pattern in a file of the host, or "".
func (h *Host) field(name, pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(h.read(name)); match != nil {
		return match[1]
	}
	return ""
}

func (h *Host) capable(capability uint) bool {
	set, _ := strconv.ParseUint(h.field("proc/self/status", `CapEff:\s*(\w+)`), 16, 64)
	return set&(1<<capability) != 0
}

func (h *Host) checkPrivilege() Finding {
	if !h.capable(unix.CAP_SYS_ADMIN) {
		return Finding{Check: "privilege", Status: Fail, Message: "giving a device to a sandbox needs CAP_SYS_ADMIN", Fix: "sudo runsc rdma doctor"}
	}
	return Finding{Check: "privilege", Status: OK, Message: "runsc has CAP_SYS_ADMIN"}
}

func (h *Host) checkSidecars() []Finding {
	var findings []Finding
	for _, binary := range gvisorbinaries.All {
		path := filepath.Join(h.SidecarDir, binary.Name)
		f := Finding{Check: "sidecars", Status: Warn}
		switch info, err := os.Stat(path); {
		case err != nil || !info.Mode().IsRegular():
			f.Message, f.Fix = path+" is missing", "apt install --reinstall ./rdmaproxy_*.deb  # or, from source: make install"
		case info.Mode()&0o111 == 0:
			f.Message, f.Fix = path+" is not executable", "chmod 755 "+path
		default:
			continue
		}
		if slices.Contains(host.EssentialSidecars, binary) {
			f.Status = Fail
		}
		findings = append(findings, f)
	}
	if findings == nil {
		return []Finding{{Check: "sidecars", Status: OK, Message: "all are in " + h.SidecarDir}}
	}
	return findings
}

func (h *Host) checkMemlock() Finding {
	hard := h.field("proc/self/limits", `Max locked memory\s+\S+\s+(\S+)`)
	switch {
	case hard == "unlimited":
		return Finding{Check: "memlock", Status: OK, Message: "unlimited, so the pin limit alone bounds a sandbox"}
	case h.capable(unix.CAP_SYS_RESOURCE):
		return Finding{Check: "memlock", Status: OK, Message: "runsc lifts the limit for each sandbox, so the pin limit alone bounds it"}
	}
	return Finding{
		Check: "memlock", Status: Warn, Fix: "sudo prlimit --pid $$ --memlock=unlimited  # for a service: LimitMEMLOCK=infinity",
		Message: "runsc lacks CAP_SYS_RESOURCE to lift the limit, so a whole sandbox can pin only " + hard + " bytes",
	}
}

func (h *Host) checkCgroups() Finding {
	switch {
	case slices.Contains(strings.Fields(h.read("sys/fs/cgroup/cgroup.controllers")), "memory"):
		return Finding{Check: "cgroups", Status: OK, Message: "version 2, with the memory controller"}
	case h.read("sys/fs/cgroup/memory/memory.limit_in_bytes") != "":
		return Finding{Check: "cgroups", Status: OK, Message: "version 1, with the memory controller"}
	}
	return Finding{
		Check: "cgroups", Status: Warn, Fix: "mount -t cgroup2 none /sys/fs/cgroup  # and boot without cgroup_disable=memory",
		Message: "no memory controller, so a sandbox has no memory limit for its pin limit to follow",
	}
}

func (h *Host) checkHugePages() Finding {
	const dir = "/sys/kernel/mm/transparent_hugepage/"
	selected := func(name string) string { return h.field(dir+name, `\[(.*)\]`) }
	shmem, defrag := selected("shmem_enabled"), selected("defrag")
	settings := fmt.Sprintf("shmem_enabled=%s, defrag=%s", shmem, defrag)
	// These are the settings under which gVisor uses huge pages.
	if slices.Contains([]string{"always", "within_size", "force"}, shmem) ||
		shmem == "advise" && slices.Contains([]string{"always", "defer", "never"}, defrag) {
		return Finding{Check: "hugepages", Status: OK, Message: settings}
	}
	if shmem == "" {
		settings = "the kernel has no transparent huge pages"
	}
	return Finding{
		Check: "hugepages", Status: Warn, Fix: "runsc rdma configure --huge-pages",
		Message: "sandboxes get small pages, which are slower to register, and of which an EFA card holds only about 95 GB (" + settings + ")",
	}
}

func (h *Host) checkMapCount() Finding {
	const wanted = 1 << 20
	count, err := strconv.Atoi(h.read("proc/sys/vm/max_map_count"))
	if err == nil && count < wanted {
		return Finding{
			Check: "mappings", Status: Warn, Fix: fmt.Sprint("sysctl -w vm.max_map_count=", wanted),
			Message: fmt.Sprintf("vm.max_map_count is %d, so a region in more pieces than that cannot be registered", count),
		}
	}
	return Finding{Check: "mappings", Status: OK, Message: "vm.max_map_count leaves room for scattered regions"}
}
