//go:build lab && k8s

package k8s

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestKubernetes(t *testing.T) {
	rig.LabOnly(t)
	require.NoError(t, os.WriteFile("/proc/sys/vm/nr_hugepages", []byte("8"), 0o644))
	c := startCluster(t)
	c.serveDNS(t)
	c.offer(t, brokenResource, nodeAs("/dev/infiniband/uverbs31", "/dev/null"))
	efa := rig.Nodes(t, "efa_0")[0]
	c.offer(t, efaResource, nodeAs(efa, efa))
	c.offerGPUs(t)
	c.runSharedDevicePlugin(t)
	c.awaitResources(t, sharedResource, brokenResource, efaResource, gpuResource, namedGPUResource)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.kubectl(t, "describe", "pods", "--all-namespaces"), rig.Host(t, "tail", "/var/log/containerd.log"))
		}
	})

	c.kubectl(t, "label", "node", nodeName, "gvisor-rdma-install=true")
	// Validation would have the API server compute its OpenAPI schema, which takes minutes here.
	c.kubectl(t, "apply", "--validate=false", "-k", node.Deploy)
	c.awaitInstaller(t, "install")
	require.Equal(t, "true", c.labels(t)["gvisor-rdma"])
	c.kubectl(t, "apply", "--validate=false", "-f", filepath.Join(node.Deploy, "examples/write-bw.yaml"), "-f", "testdata/pods.yaml",
		"-f", filepath.Join(node.Deploy, "examples/efa.yaml"), "-f", gpuExample(t))

	t.Run("the example pods run ib_write_bw", func(t *testing.T) {
		before := rig.SentPackets(t, rig.Device())
		c.schedule(t, "write-bw-server", "write-bw-client")
		for _, pod := range []string{"write-bw-server", "write-bw-client"} {
			if status := c.awaitEnd(t, pod); status.Phase != "Succeeded" {
				t.Fatalf("%s: %+v\n%s", pod, status, c.kubectl(t, "logs", pod))
			}
		}
		log := c.kubectl(t, "logs", "write-bw-client")
		result := regexp.MustCompile(`(?m)^ 65536 +1000 +[\d.]+ +([\d.]+)`).FindStringSubmatch(log)
		require.NotNil(t, result, log)
		t.Logf("%s MiB/s", result[1])
		assert.GreaterOrEqual(t, rig.SentPackets(t, rig.Device())-before, uint64(1000*65536/4096))
	})

	c.schedule(t, "gpudirect", "named-gpu", "efa")
	t.Run("the example pod has its GPU", func(t *testing.T) {
		c.awaitEnd(t, "gpudirect")
		assert.Contains(t, c.kubectl(t, "logs", "gpudirect"), "into the GPU's memory by RDMA, and checked")
	})
	t.Run("a GPU that is only named is refused", func(t *testing.T) {
		assert.Equal(t, "Failed", c.awaitEnd(t, "named-gpu").Phase)
		assert.Contains(t, c.kubectl(t, "describe", "pod", "named-gpu"), "DEVICE_LIST_STRATEGY=cdi-cri")
	})
	t.Run("the example pod runs on EFA", func(t *testing.T) {
		phase, log := c.awaitEnd(t, "efa").Phase, c.kubectl(t, "logs", "efa")
		assert.Equal(t, "Succeeded", phase, log)
		assert.Regexp(t, `(?m)^ 4096 +1000 `, log)
	})

	c.schedule(t, "greedy", "broken", "hugepages", "shm")
	t.Run("a pod that registers past its limit gets ENOMEM and lives", func(t *testing.T) {
		status := c.awaitEnd(t, "greedy")
		assert.Equal(t, "= ok\n= ENOMEM\n= ok\n= ok\n"+"= ok\n= ok\n= ok\n= ENOMEM\n", c.kubectl(t, "logs", "greedy"))
		require.Len(t, status.ContainerStatuses, 1, status.Message)
		assert.Equal(t, "Completed", status.ContainerStatuses[0].State.Terminated.Reason)
	})
	t.Run("kubectl describe explains a bad device", func(t *testing.T) {
		c.awaitEnd(t, "broken")
		assert.Regexp(t, `/dev/infiniband/uverbs31.*not an RDMA`, c.kubectl(t, "describe", "pod", "broken"))
		assert.Equal(t, "alive\n", c.kubectl(t, "logs", "broken", "sibling"))
	})
	t.Run("hugepages-2Mi gives what the manual says", func(t *testing.T) {
		assert.Equal(t, "Succeeded", c.awaitEnd(t, "hugepages").Phase)
		assert.Equal(t, `MAP_HUGETLB: mmap ok
MAP_HUGETLB: register ok
MAP_HUGETLB: written
MFD_HUGETLB: ok
volume: create ok
volume: mmap ok
volume: register ok
volume: written
`, c.kubectl(t, "logs", "hugepages"))
	})

	t.Run("a memory-backed emptyDir registers up to its size limit", func(t *testing.T) {
		c.awaitEnd(t, "shm")
		assert.Regexp(t, `(?s)volume: register ok.*No space left.*\n8388608\n$`, c.kubectl(t, "logs", "shm"))
	})

	c.schedule(t, "host-network", "wrong-class", "privileged")
	t.Run("a hostNetwork pod has the node's interfaces, or is told its class", func(t *testing.T) {
		c.awaitEnd(t, "host-network")
		assert.Regexp(t, `(?s)roce0.*mlx5_0`, c.kubectl(t, "logs", "host-network"))
		rig.Eventually(t, func() error {
			if events := c.kubectl(t, "describe", "pod", "wrong-class"); !strings.Contains(events, "runtimeClassName: gvisor-rdma-host") {
				return errors.New(events)
			}
			return nil
		})
	})
	t.Run("a privileged pod has the cards of its volume", func(t *testing.T) {
		c.awaitEnd(t, "privileged")
		assert.Equal(t, "= ok\n= ok\n= ok\n", c.kubectl(t, "logs", "privileged"))
	})

	t.Run("all of it can be removed", func(t *testing.T) {
		c.kubectl(t, "delete", "pods", "--all")
		c.kubectl(t, "--namespace=kube-system", "set", "env", "daemonset/rdmaproxy", "ACTION=remove")
		c.awaitInstaller(t, "remove")
		c.kubectl(t, "delete", "--wait=false", "-k", node.Deploy)
		assert.NotContains(t, c.labels(t), "gvisor-rdma")
		assert.NotContains(t, node.MergedConfig(t, "/etc/containerd/config.toml"), "runsc")
		assert.NoDirExists(t, "/opt/rdmaproxy")
	})
}

// gpuExample is the example with another program, since CUDA cannot run on the stand-in.
func gpuExample(t *testing.T) string {
	text, err := os.ReadFile(filepath.Join(node.Deploy, "examples/gpu.yaml"))
	require.NoError(t, err)
	path := filepath.Join(rig.TempDir(t), "gpu.yaml")
	program := "RDMA_TEST_DEVICE=" + rig.Device() + " RDMA_TEST_GID=" + rig.GID() + " gpu_write"
	require.NoError(t, os.WriteFile(path, regexp.MustCompile(`(?s)run='.*127.0.0.1`).ReplaceAll(text, []byte(program)), 0o644))
	return path
}
