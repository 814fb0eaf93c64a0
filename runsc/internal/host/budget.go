package host

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"gvisor.dev/gvisor/runsc/container"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/statefile"
)

// joinBudget enters a new sandbox in the node's budget.
func joinBudget(l Located) error {
	standing, err := standingOf(l)
	if err != nil || standing.Joined {
		// An earlier start may have failed.
		return err
	}
	err = withRegistry(func(registry *nodebudget.Registry) error { return enter(registry, l, standing.Terms) })
	if isRootless(err) {
		ratelog.Warnf("without root, the sandbox stays outside the node's pin budget: %v", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("joining the node's pin budget: %w", err)
	}
	return nil
}

func standingOf(l Located) (api.Standing, error) {
	var standing api.Standing
	err := call(l.Sandbox, api.GetTerms, &struct{}{}, &standing)
	return standing, err
}

// withRegistry mends the registry first, if need be. After a boot there is nobody to enter.
func withRegistry(use func(*nodebudget.Registry) error) error {
	registry, err := nodebudget.Open(nodebudget.Dir)
	if err != nil {
		return err
	}
	defer registry.Close()
	if registry.Partial() {
		if err := rebuild(registry); err != nil {
			return fmt.Errorf("%w; once each sandbox answers or is deleted, run `runsc rdma repair`: %w", nodebudget.ErrDamaged, err)
		}
	}
	return use(registry)
}

func rebuild(registry *nodebudget.Registry) error {
	missing := slices.DeleteFunc(Sandboxes(rootsInUse()), func(l Located) bool { return registry.Has(l.Root, l.Sandbox.ID) })
	standings, errs := AskAll(missing, Patience, standingOf)
	for i, l := range missing {
		if errors.Is(errs[i], ErrNoProxy) {
			errs[i] = nil
		} else if standings[i].Joined {
			ratelog.Warnf("entering %s in the node's pin budget again, which was damaged", l.Name())
			errs[i] = enter(registry, l, standings[i].Terms)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return registry.Complete()
}

func enter(registry *nodebudget.Registry, l Located, terms nodebudget.Terms) error {
	cgroups, limit, err := openCgroups(l.Container)
	closeAll(cgroups.Files)
	if err != nil {
		return err
	}
	dir, err := statefile.Mount(nodebudget.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	entry := nodebudget.Entry{Sandbox: l.Sandbox.ID, Root: l.Root, Cgroups: cgroups.Inodes, Terms: terms, Cap: terms.Most(), Vouched: terms.Budget(limit)}
	name, lock, writable, err := registry.Add(entry, int(dir.Fd()))
	if err != nil {
		return err
	}
	args := api.Node{Record: name}
	args.Files = []*os.File{dir, lock, writable}
	defer closeAll(args.Files)
	return call(l.Sandbox, api.JoinNode, &args, nil)
}

// TendBudget mends the node's budget if it is damaged, and holds each sandbox's claim against its
// memory limit. It reports whether there was damage.
func TendBudget() (damaged bool, err error) {
	uses, err := nodebudget.Read(nodebudget.Dir)
	damaged = errors.Is(err, nodebudget.ErrDamaged) || uses == nil && err == nil && len(rootsInUse()) > 0
	if uses = slices.DeleteFunc(uses, func(u nodebudget.Use) bool { return !u.InDoubt() }); damaged || len(uses) > 0 {
		err = withRegistry(func(registry *nodebudget.Registry) error { return audit(registry, uses) })
	}
	if isRootless(err) {
		return false, nil
	}
	return damaged, err
}

func audit(registry *nodebudget.Registry, uses []nodebudget.Use) error {
	for _, use := range uses {
		for _, l := range running(load([]string{use.Root}, func(id container.FullID) bool { return id.ContainerID == use.Sandbox })) {
			cgroups, limit, err := openCgroups(l.Container)
			if closeAll(cgroups.Files); err != nil {
				// It is ending.
				continue
			}
			if distrusted, err := registry.Audit(use, limit); err != nil {
				return err
			} else if distrusted {
				ratelog.Warnf("%s claims to have pinned %v, which its memory limit rules out, and is no longer believed", l.Name(), pin.Size(use.Claimed))
			}
		}
	}
	return nil
}
