// Package host is the proxy's part of runsc itself. It runs outside the sandbox,
// and hands the Sentry what each container was given.
package host

import (
	"errors"
	"fmt"
	"os"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/container"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// sendContainer announces a container, with its devices as the sandbox's network
// namespace has them now. A pod's devices may arrive there, and be renamed, at
// any time before.
func sendContainer(conf config.Config, c *container.Container, hasGPU bool) error {
	nodes, err := sortNodes(conf, c.Spec)
	if err != nil {
		return err
	}
	args := api.Container{ID: c.ID, Name: config.ContainerName(c.Spec), Refused: nodes.refused, MemoryLimit: memoryLimit(c.Spec), HasGPU: hasGPU}
	if args.PinLimit, err = config.ContainerPinLimit(c.Spec.Annotations, args.Name); err != nil {
		return err
	}
	args.Annotations = config.OwnAnnotations(c.Spec.Annotations)
	if len(nodes.proxied) == 0 {
		// It has a budget all the same, for what a GPU pins.
		return ignoreNoProxy(call(c.Sandbox, api.AddContainer, &args, nil))
	}
	if resources := c.Spec.Linux.Resources; resources != nil {
		args.Resources = resources.Rdma
	}
	args.Nodes = slices.DeleteFunc(slices.Clone(c.Spec.Linux.Devices), func(dev specs.LinuxDevice) bool {
		return !slices.ContainsFunc(nodes.proxied, func(n probe.Node) bool { return n.Path == dev.Path })
	})
	if err := checkOrders(); err != nil {
		return err
	}
	desc, sysfsDirs, err := probe.Collect(probe.Request{NetNS: netNSOf(c), PID: c.Sandbox.Getpid(), Nodes: nodes.proxied, Offered: c.Spec.Annotations[offeredAnnotation] != ""})
	if err != nil {
		return err
	}
	defer closeAll(sysfsDirs)
	for i := range desc.Devices {
		if err := checkDevice(conf, &desc.Devices[i]); err != nil {
			return err
		}
	}
	nodeDir, err := openNodeDir(nodes.proxied)
	if err != nil {
		return err
	}
	defer func() { _ = nodeDir.Close() }()
	args.Topology, args.Files = desc, append([]*os.File{nodeDir}, sysfsDirs...)
	log.Infof("rdmaproxy: container %s gets %v", c.ID, nodes.proxied)
	for ; len(args.Files) > api.MaxFiles; args.Files, args.Sent = args.Files[api.MaxFiles:], args.Sent+api.MaxFiles {
		batch := api.Files{ID: c.ID, Sent: args.Sent}
		batch.Files = args.Files[:api.MaxFiles]
		if err := call(c.Sandbox, api.SendFiles, &batch, nil); err != nil {
			return fmt.Errorf("handing over %d devices: %w", len(desc.Devices), err)
		}
	}
	if err := call(c.Sandbox, api.AddContainer, &args, nil); err != nil {
		return err
	}
	return sendAnchors(c, desc)
}

func netNSOf(c *container.Container) string {
	return fmt.Sprintf("/proc/%d/ns/net", c.Sandbox.Getpid())
}

// sendAnchors lets the sandbox see its devices go and come back.
func sendAnchors(c *container.Container, desc *topology.Description) error {
	anchors, err := probe.Anchors(netNSOf(c), desc)
	defer closeAll(anchors)
	batch := api.Files{ID: c.ID}
	for batch.Files = range slices.Chunk(anchors, api.MaxFiles) {
		if err == nil {
			err = call(c.Sandbox, api.WatchDevices, &batch, nil)
		}
		batch.Sent += len(batch.Files)
	}
	return err
}

// sendUpdate makes the pin budgets follow `runsc update`.
func sendUpdate(c *container.Container) error {
	return ignoreNoProxy(call(c.Sandbox, api.UpdateContainer, &api.Update{ID: c.ID, MemoryLimit: memoryLimit(c.Spec)}, nil))
}

func ignoreNoProxy(err error) error {
	if errors.Is(err, ErrNoProxy) {
		return nil
	}
	return err
}

// memoryLimit returns a container's own limit, or 0.
func memoryLimit(spec *specs.Spec) uint64 {
	if spec.Linux == nil || spec.Linux.Resources == nil {
		return 0
	}
	memory := spec.Linux.Resources.Memory
	if memory == nil || memory.Limit == nil {
		return 0
	}
	return uint64(max(0, *memory.Limit))
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
