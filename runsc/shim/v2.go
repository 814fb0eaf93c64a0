package main

import (
	"context"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/ttrpc"
)

// v2Manager announces version 2 of the task API, the only one that both
// containerd 1.7 and 2.x speak.
type v2Manager struct {
	shim.Manager
}

// Start implements shim.Manager.Start.
func (m v2Manager) Start(ctx context.Context, id string, opts shim.StartOpts) (shim.BootstrapParams, error) {
	params, err := m.Manager.Start(ctx, id, opts)
	params.Version = 2
	return params, err
}

type taskService interface {
	task.TTRPCTaskService
	shim.TTRPCService
}

// v2TaskService serves version 3 of the task API under the name of version 2 as
// well. Their messages are the same on the wire.
type v2TaskService struct {
	taskService
}

// RegisterTTRPC implements shim.TTRPCService.RegisterTTRPC.
func (s v2TaskService) RegisterTTRPC(server *ttrpc.Server) error {
	server.Register("containerd.task.v2.Task", map[string]ttrpc.Method{
		"Checkpoint": method(s.Checkpoint),
		"CloseIO":    method(s.CloseIO),
		"Connect":    method(s.Connect),
		"Create":     method(s.Create),
		"Delete":     method(s.Delete),
		"Exec":       method(s.Exec),
		"Kill":       method(s.Kill),
		"Pause":      method(s.Pause),
		"Pids":       method(s.Pids),
		"ResizePty":  method(s.ResizePty),
		"Resume":     method(s.Resume),
		"Shutdown":   method(s.Shutdown),
		"Start":      method(s.Start),
		"State":      method(s.State),
		"Stats":      method(s.Stats),
		"Update":     method(s.Update),
		"Wait":       method(s.Wait),
	})
	return s.taskService.RegisterTTRPC(server)
}

func method[Request, Response any](call func(context.Context, *Request) (Response, error)) ttrpc.Method {
	return func(ctx context.Context, unmarshal func(any) error) (any, error) {
		var request Request
		if err := unmarshal(&request); err != nil {
			return nil, err
		}
		return call(ctx, &request)
	}
}
