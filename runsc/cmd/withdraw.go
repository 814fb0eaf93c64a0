package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// answerTime is how long a sandbox may take to stop its traffic and report.
const answerTime = time.Minute

// withdrawal is what revoke, drain and resume have in common.
type withdrawal struct {
	device string
	all    bool

	// scope is what the command is about, and targets are the containers in it that run.
	scope   orders.Scope
	targets []host.Located
}

func (w *withdrawal) setFlags(f *flag.FlagSet, takesAll bool) {
	f.StringVar(&w.device, "device", "", "only this device, such as mlx5_0")
	if takesAll {
		f.BoolVar(&w.all, "all", false, "the node's cards, for every sandbox, in place of an ID")
	}
}

// execute works out the scope, and then calls run. It changes nothing if the ID or the device is unknown.
func (w *withdrawal) execute(f *flag.FlagSet, args []any, run func() error) subcommands.ExitStatus {
	id, err := optionalID(f)
	if err != nil {
		return exitWith(err)
	}
	if (id != "") == w.all {
		f.Usage()
		return subcommands.ExitUsageError
	}
	book, err := orders.Read(orders.Dir)
	if err != nil {
		// A revoke alone needs no orders, and the others fail when they come to write.
		book = new(orders.Book)
	}
	if conf := args[0].(*config.Config); w.all {
		w.targets = host.Sandboxes(host.Roots(conf.RootDir))
	} else if err := w.findTenant(rootsOf(conf), id, book); err != nil {
		return exitWith(err)
	}
	if err := w.findCard(book); err != nil {
		return exitWith(err)
	}
	return exitWith(run())
}

// findTenant also knows one that has an order and is not running.
func (w *withdrawal) findTenant(roots []string, id string, book *orders.Book) error {
	target, err := host.Find(roots, id)
	ordered := func(name string) bool {
		i := slices.IndexFunc(book.Tenants, func(o orders.Order) bool { return o.Name() == name })
		if i >= 0 {
			w.scope.Tenant, w.scope.Container = book.Tenants[i].Tenant, ""
		}
		return i >= 0
	}
	switch {
	case (err != nil || target.ID != id && target.Name() != id) && ordered(id):
		// Its whole name must not pass for a prefix of another's.
	case err == nil:
		w.scope.Tenant, w.targets = target.Tenant(), []host.Located{target}
	case !ordered(host.DockerID(id)):
		return err
	}
	return nil
}

// findCard looks among the tenant's own devices or else the host's, and then among those that have
// orders, which may be away for a reload.
func (w *withdrawal) findCard(book *orders.Book) error {
	if w.device == "" {
		return nil
	}
	var known []orders.Card
	if w.all {
		devices, _ := probe.List()
		for i := range devices {
			known = append(known, orders.CardOf(&devices[i]))
		}
	}
	isIt := func(c orders.Card) bool { return c.IsCalled(w.device) }
	if !slices.ContainsFunc(known, isIt) {
		// No card has this name, so asking changes nothing.
		answers, _ := w.ask(api.Obedience{Card: orders.Card{Device: "/"}})
		for _, answer := range answers {
			known = append(known, answer.Given...)
		}
	}
	var names []string
	for _, c := range known {
		names = append(names, c.Device)
	}
	for _, o := range book.All() {
		known = append(known, o.Card)
	}
	if i := slices.IndexFunc(known, isIt); i >= 0 {
		w.scope.Card = known[i]
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("%s has no device %q; it has: %s", w.subject(), w.device, printable(cmp.Or(strings.Join(slices.Compact(names), ", "), "none")))
}

func (w *withdrawal) subject() string { return describeTenant(w.scope.Tenant, "the node") }

func describeTenant(t orders.Tenant, everyone string) string {
	if t.Container != "" {
		return printable(t.Name() + ", container " + t.Container)
	}
	return printable(cmp.Or(t.Name(), everyone))
}

// order enters an order for the scope. Each sandbox obeys it from then on, whether or not it is asked.
func (w *withdrawal) order(state account.Admission) error {
	return orders.Change(orders.Dir, nil, func(book *orders.Book) error {
		book.Give(w.scope, state)
		return nil
	})
}

// ask has the targets obey. One that cannot be asked must not spare the others.
func (w *withdrawal) ask(args api.Obedience) ([]api.Obeyed, error) {
	answers, errs := host.AskAll(w.targets, answerTime, func(l host.Located) (api.Obeyed, error) {
		return host.Obey(l.Sandbox, api.Obedience{ContainerID: l.SubcontainerID(), Card: cmp.Or(args.Card, w.scope.Card), Revoke: args.Revoke})
	})
	return answers, errors.Join(slices.DeleteFunc(errs, func(err error) bool { return w.all && errors.Is(err, host.ErrNoProxy) })...)
}

// revoke takes the devices back, and says so.
func (w *withdrawal) revoke(args api.Obedience) error {
	answers, err := w.ask(args)
	for i, answer := range answers {
		if answer.States == nil || w.all && len(answer.States) == 0 {
			continue
		}
		name, devices := nameOf(w.targets[i]), strings.Join(slices.Sorted(maps.Keys(answer.States)), ", ")
		fmt.Printf("%s: revoked %d device files of %s\n", name, answer.Revoked, printable(cmp.Or(devices, "no device")))
		if answer.Open > 0 {
			fmt.Printf("%s: their traffic has stopped, and the host has yet to free %d\n", name, answer.Open)
		}
		if answer.Abandoned > 0 {
			err = errors.Join(err, fmt.Errorf("%s: the host would not let go of %v, which stays pinned until the sandbox ends", name, pin.Size(answer.Abandoned)))
		}
	}
	return err
}

func nameOf(target host.Located) string { return printable(target.Name()) }
