package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

// answerTime is how long a sandbox may take over one step. A revoke destroys every object.
const answerTime = 5 * time.Minute

// withdrawal is what revoke, drain and resume have in common.
type withdrawal struct {
	device string
	all    bool
}

func (w *withdrawal) setFlags(f *flag.FlagSet, takesAll bool) {
	f.StringVar(&w.device, "device", "", "only this device, such as mlx5_0")
	if takesAll {
		f.BoolVar(&w.all, "all", false, "every sandbox on the node, in place of an ID")
	}
}

// execute finds the containers that the command is about, and then calls run. It changes
// nothing if the ID or the device is unknown.
func (w *withdrawal) execute(f *flag.FlagSet, args []any, run func([]host.Located) error) subcommands.ExitStatus {
	id, err := optionalID(f)
	if err != nil {
		return util.Errorf("%v", err)
	}
	if (id != "") == w.all {
		f.Usage()
		return subcommands.ExitUsageError
	}
	roots := rootsOf(args[0].(*config.Config))
	var targets []host.Located
	if w.all {
		targets, err = w.everySandbox(roots)
	} else {
		targets, err = w.oneContainer(roots, id)
	}
	if len(targets) > 0 {
		// A sandbox that cannot be asked must not spare the others.
		err = errors.Join(err, run(targets))
	}
	if err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}

func (w *withdrawal) oneContainer(roots []string, id string) ([]host.Located, error) {
	target, err := host.Find(roots, id)
	if err != nil {
		return nil, err
	}
	now, err := w.send(target, api.Withdrawal{})
	if err != nil {
		return nil, err
	}
	if len(now.Devices) == 0 && w.device != "" {
		return nil, fmt.Errorf("%s has no device %q; it has: %s", nameOf(target), w.device, printable(cmp.Or(strings.Join(now.Given, ", "), "none")))
	}
	return []host.Located{target}, nil
}

func (w *withdrawal) everySandbox(roots []string) (targets []host.Located, err error) {
	sandboxes := host.Sandboxes(roots)
	states, errs := w.sendAll(sandboxes, api.Withdrawal{})
	for i, target := range sandboxes {
		if errors.Is(errs[i], host.ErrNoProxy) {
			errs[i] = nil
		} else if errs[i] == nil && (w.device == "" || len(states[i].Devices) > 0) {
			targets = append(targets, target)
		}
	}
	if err = errors.Join(errs...); len(targets) > 0 || err != nil {
		return targets, err
	}
	if w.device != "" {
		if _, err := os.Stat(filepath.Join("/sys/class/infiniband", filepath.Base(w.device))); err != nil {
			return nil, fmt.Errorf("neither the host nor any sandbox has a device %q; see `runsc rdma devices`", w.device)
		}
	}
	fmt.Println("No sandbox has a device to give back.")
	return nil, nil
}

func (w *withdrawal) send(target host.Located, args api.Withdrawal) (api.Withdrawn, error) {
	args.ContainerID, args.Device = target.SubcontainerID(), w.device
	limit := host.Patience
	if args.Revoke {
		limit = answerTime
	}
	result, err := host.Within(limit, func() (api.Withdrawn, error) { return host.Withdraw(target.Sandbox, args) })
	if err != nil {
		return result, fmt.Errorf("%s: %w", nameOf(target), err)
	}
	return result, nil
}

func (w *withdrawal) sendAll(targets []host.Located, args api.Withdrawal) ([]api.Withdrawn, []error) {
	results, errs := make([]api.Withdrawn, len(targets)), make([]error, len(targets))
	var sending sync.WaitGroup
	for i, target := range targets {
		sending.Go(func() {
			results[i], errs[i] = w.send(target, args)
			if running, err := target.IsSandboxRunning(); errs[i] != nil && err == nil && !running {
				// It has ended meanwhile, and holds nothing.
				errs[i] = nil
			}
		})
	}
	sending.Wait()
	return results, errs
}

// revoke takes the devices back, and says so.
func (w *withdrawal) revoke(targets []host.Located, then *account.Admission) error {
	results, errs := w.sendAll(targets, api.Withdrawal{Admission: then, Revoke: true})
	for i, result := range results {
		if errs[i] != nil {
			continue
		}
		fmt.Printf("%s: revoked %d device files of %s\n", nameOf(targets[i]), result.Revoked, withdrawnDevices(result))
		if result.Abandoned > 0 {
			errs[i] = fmt.Errorf("%s: the host would not let go of %v, which stays pinned until the sandbox ends", nameOf(targets[i]), pin.Size(result.Abandoned))
		}
	}
	return errors.Join(errs...)
}

func nameOf(target host.Located) string { return printable(target.Name()) }

func withdrawnDevices(result api.Withdrawn) string {
	return printable(cmp.Or(strings.Join(result.Devices, ", "), "no device"))
}
