package doctor

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/engineconfig"
)

// checkEngines reads the runtimes that containers will really get.
func (h *Host) checkEngines() (findings []Finding) {
	for _, engine := range engineconfig.Engines {
		fix := "runsc rdma configure --runtime=" + engine.Name
		runtimes, err := engine.Read(engine.Find(h.Root))
		if err != nil {
			status := Warn
			if len(runtimes) > 0 {
				status = Fail
			}
			findings = append(findings, Finding{Check: "engine", Status: status, Message: err.Error(), Fix: fix})
			continue
		}
		for _, r := range runtimes {
			on, _ := strconv.ParseBool(r.Flag("rdmaproxy"))
			if !on && !strings.Contains(r.Name, "rdma") {
				continue
			}
			status, message := h.judgeRuntime(r, on, runtimes)
			f := Finding{Check: "engine", Status: status, Message: fmt.Sprintf("%s's runtime %s %s", engine.Name, r.Name, message)}
			if status != OK {
				f.Fix = fix + " --name=" + strings.TrimSuffix(r.Name, engineconfig.HostName(""))
			}
			findings = append(findings, f)
		}
	}
	if findings == nil {
		return []Finding{{
			Check: "engine", Status: Warn, Fix: "runsc rdma configure --runtime=containerd  # or docker, podman or crio",
			Message: "no engine's usual configuration has a runtime with --rdmaproxy",
		}}
	}
	return findings
}

func (h *Host) judgeRuntime(r engineconfig.Runtime, on bool, all []engineconfig.Runtime) (Status, string) {
	if !on {
		return Fail, "lacks --rdmaproxy, so its containers get no RDMA"
	}
	for _, program := range []string{r.Runsc, r.Shim} {
		if _, err := os.Stat(filepath.Join(h.Root, program)); err != nil && filepath.IsAbs(program) {
			return Fail, "runs " + program + ", which is missing"
		}
	}
	i := slices.IndexFunc(all, func(first engineconfig.Runtime) bool { return engineconfig.HostName(first.Name) == r.Name })
	if i >= 0 && !maps.Equal(proxyFlags(all[i]), proxyFlags(r)) {
		return Warn, "has other --rdmaproxy flags than " + all[i].Name + ", and a container may choose either"
	}
	return OK, "has --rdmaproxy"
}

func proxyFlags(r engineconfig.Runtime) map[string]string {
	flags := make(map[string]string)
	for _, flag := range r.Flags {
		if strings.HasPrefix(flag.Name, "rdmaproxy") {
			flags[flag.Name] = flag.Value
		}
	}
	return flags
}
