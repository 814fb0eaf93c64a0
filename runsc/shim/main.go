// Command containerd-shim-runsc-v1 is gVisor's containerd shim, made to work
// with containerd 1.7 as well as 2.x.
package main

import (
	"context"
	"fmt"

	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	runscshim "gvisor.dev/gvisor/pkg/shim/v1"
)

func main() {
	registry.Register(&plugin.Registration{
		Type:     plugins.TTRPCPlugin,
		ID:       "task",
		Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn:   newTaskService,
	})
	shim.Run(context.Background(), v2Manager{runscshim.NewShimManager("io.containerd.runsc.v1")})
}

func newTaskService(ic *plugin.InitContext) (any, error) {
	publisher, err := dependency[shim.Publisher](ic, plugins.EventPlugin, "publisher")
	if err != nil {
		return nil, err
	}
	stopper, err := dependency[shutdown.Service](ic, plugins.InternalPlugin, "shutdown")
	if err != nil {
		return nil, err
	}
	tasks, err := runscshim.NewShimRedirector(ic.Context, publisher, stopper)
	if err != nil {
		return nil, err
	}
	upstream, ok := tasks.(taskService)
	if !ok {
		return nil, fmt.Errorf("%T is not a ttrpc service", tasks)
	}
	return v2TaskService{upstream}, nil
}

func dependency[T any](ic *plugin.InitContext, kind plugin.Type, id string) (T, error) {
	instance, err := ic.GetByID(kind, id)
	typed, ok := instance.(T)
	if err == nil && !ok {
		err = fmt.Errorf("plugin %s.%s has the unexpected type %T", kind, id, instance)
	}
	return typed, err
}
