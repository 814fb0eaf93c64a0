//go:build lab && k8s

package k8s

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	// sharedResource is the lab's device, and brokenResource a node that is no RDMA device.
	sharedResource = "rdma/hca"
	brokenResource = "rdma/broken"
	efaResource    = "vpc.amazonaws.com/efa"
	gpuResource    = "nvidia.com/gpu"
	// namedGPUResource is a GPU that comes as a variable alone.
	namedGPUResource = "nvidia.com/named-gpu"
	shares           = 8

	clusterDomain = "cluster.local"
)

// devicePlugin hands out whatever it is told to.
type devicePlugin struct {
	plugin.UnimplementedDevicePluginServer
	allocation *plugin.ContainerAllocateResponse
}

func (*devicePlugin) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return &plugin.DevicePluginOptions{}, nil
}

func (*devicePlugin) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	var list plugin.ListAndWatchResponse
	for i := range shares {
		list.Devices = append(list.Devices, &plugin.Device{ID: fmt.Sprint(i), Health: plugin.Healthy})
	}
	if err := stream.Send(&list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *devicePlugin) Allocate(_ context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	var response plugin.AllocateResponse
	for range request.ContainerRequests {
		response.ContainerResponses = append(response.ContainerResponses, p.allocation)
	}
	return &response, nil
}

// runSharedDevicePlugin starts the published plugin, as a process of the host.
func (c *cluster) runSharedDevicePlugin(t *testing.T) {
	config := filepath.Join(rig.TempDir(t), "config.json")
	prefix, name, _ := strings.Cut(sharedResource, "/")
	node.WriteJSON(t, config, object{"configList": []object{{
		"resourcePrefix": prefix, "resourceName": name, "rdmaHcaMax": shares, "selectors": object{"ifNames": []string{"roce0"}},
	}}})
	// It wants umad nodes, and a list of PCI names that it would otherwise download.
	rig.Host(t, "sh", "-ec", `modprobe ib_umad; mkdir -p /usr/share/hwdata; echo '15b3  Mellanox Technologies' >/usr/share/hwdata/pci.ids`)
	c.spawn(t, "k8s-rdma-shared-dp --config-file="+config)
}

func nodeAs(inside, outside string) *plugin.ContainerAllocateResponse {
	return &plugin.ContainerAllocateResponse{Devices: []*plugin.DeviceSpec{{ContainerPath: inside, HostPath: outside, Permissions: "rwm"}}}
}

// offerGPUs stands in for NVIDIA's device plugin, once with DEVICE_LIST_STRATEGY=cdi-cri and once
// with its default.
func (c *cluster) offerGPUs(t *testing.T) {
	const kind, uuid = "k8s.device-plugin.nvidia.com/gpu", "GPU-6d1c5f0e-0000-0000-0000-000000000000"
	node.WriteJSON(t, "/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json", object{
		"cdiVersion": "0.5.0", "kind": kind,
		"devices": []object{{"name": uuid, "containerEdits": object{"deviceNodes": []object{{"path": "/dev/nvidia0"}}}}},
		"containerEdits": object{
			"env": []string{"NVIDIA_VISIBLE_DEVICES=void"}, "deviceNodes": []object{{"path": "/dev/nvidiactl"}, {"path": "/dev/nvidia-uvm"}},
		},
	})
	c.offer(t, gpuResource, &plugin.ContainerAllocateResponse{CDIDevices: []*plugin.CDIDevice{{Name: kind + "=" + uuid}}})
	c.offer(t, namedGPUResource, &plugin.ContainerAllocateResponse{Envs: map[string]string{"NVIDIA_VISIBLE_DEVICES": uuid}})
}

// offer serves a devicePlugin.
func (c *cluster) offer(t *testing.T, resource string, allocation *plugin.ContainerAllocateResponse) {
	p := &devicePlugin{allocation: allocation}
	conn, err := grpc.NewClient("unix://"+plugin.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	// The kubelet empties the directory before it makes its own socket there.
	c.await(t, func() error {
		probe, err := net.Dial("unix", plugin.KubeletSocket)
		if err == nil {
			probe.Close()
		}
		return err
	})

	endpoint := strings.ReplaceAll(resource, "/", "-") + ".sock"
	listener, err := net.Listen("unix", plugin.DevicePluginPath+endpoint)
	require.NoError(t, err)
	server := grpc.NewServer()
	plugin.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	_, err = plugin.NewRegistrationClient(conn).Register(t.Context(),
		&plugin.RegisterRequest{Version: plugin.Version, Endpoint: endpoint, ResourceName: resource})
	require.NoError(t, err)
}

func (c *cluster) awaitResources(t *testing.T, resources ...string) {
	c.await(t, func() error {
		var node struct {
			Status struct{ Allocatable map[string]string }
		}
		err := c.call(http.MethodGet, "/api/v1/nodes/"+nodeName, nil, &node)
		for _, resource := range resources {
			if err == nil && node.Status.Allocatable[resource] != fmt.Sprint(shares) {
				err = fmt.Errorf("the node has %v", node.Status.Allocatable)
			}
		}
		return err
	})
}

// serveDNS stands in for the cluster's DNS. It knows headless services alone.
func (c *cluster) serveDNS(t *testing.T) {
	conn, err := net.ListenPacket("udp", rig.Address()+":53")
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		packet := make([]byte, 512)
		for {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
				continue
			}
			m.Response, m.RecursionAvailable = true, true
			question := m.Questions[0]
			if address, found := c.resolve(question.Name.String()); !found {
				m.RCode = dnsmessage.RCodeNameError
			} else if question.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
					Body:   &dnsmessage.AResource{A: address.As4()},
				}}
			}
			if reply, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
}

// resolve returns the address of a pod that a service selects.
func (c *cluster) resolve(name string) (netip.Addr, bool) {
	var service struct {
		Spec struct{ Selector map[string]string }
	}
	name, ok := strings.CutSuffix(name, ".default.svc."+clusterDomain+".")
	if !ok || c.call(http.MethodGet, "/api/v1/namespaces/default/services/"+name, nil, &service) != nil {
		return netip.Addr{}, false
	}
	var labels []string
	for key, value := range service.Spec.Selector {
		labels = append(labels, key+"="+value)
	}
	var pods struct{ Items []struct{ Status podStatus } }
	if c.call(http.MethodGet, podsPath+"?labelSelector="+url.QueryEscape(strings.Join(labels, ",")), nil, &pods) != nil || len(pods.Items) == 0 {
		return netip.Addr{}, false
	}
	address, err := netip.ParseAddr(pods.Items[0].Status.PodIP)
	return address, err == nil
}
