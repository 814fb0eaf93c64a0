//go:build lab && k8s

package k8s

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

const (
	nodeName       = "lab"
	apiServer      = "https://127.0.0.1:6443"
	serviceAddress = "10.96.0.1"
	podsPath       = "/api/v1/namespaces/default/pods/"
)

type object = map[string]any

// cluster is one node with no scheduler, and with few controllers.
type cluster struct {
	kubeconfig, token string
	client            *http.Client
	daemons           []*rig.Process
}

func (c *cluster) spawn(t *testing.T, command string) {
	argv := strings.Fields(command)
	cmd := exec.Command(filepath.Join(lab.PayloadDir, argv[0]), argv[1:]...)
	cmd.Env = append(os.Environ(), "GOGC=400")
	c.daemons = append(c.daemons, rig.Spawn(t, cmd))
}

// startCluster turns off the background work that it can, as the CPUs are emulated.
func startCluster(t *testing.T) *cluster {
	node.StartBare(t, node.WriteImage(t, "pin", "huge_pages", "gpu_write"), filepath.Join(lab.PayloadDir, "rdmaproxy-image.tar"))
	dir := rig.TempDir(t)
	key, cert, tokens := filepath.Join(dir, "key.pem"), filepath.Join(dir, "cert.pem"), filepath.Join(dir, "tokens")
	c := &cluster{kubeconfig: filepath.Join(dir, "kubeconfig"), token: rand.Text()}
	rig.Host(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1,IP:"+serviceAddress, "-keyout", key, "-out", cert)
	pem, err := os.ReadFile(cert)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(pem))
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Timeout: rig.Patience}
	require.NoError(t, os.WriteFile(tokens, []byte(c.token+",admin,admin,system:masters\n"), 0o600))
	node.WriteJSON(t, c.kubeconfig, object{
		"apiVersion": "v1", "kind": "Config", "current-context": "lab",
		"clusters": []object{{"name": "lab", "cluster": object{"server": apiServer, "certificate-authority": cert}}},
		"users":    []object{{"name": "admin", "user": object{"token": c.token}}},
		"contexts": []object{{"name": "lab", "context": object{"cluster": "lab", "user": "admin"}}},
	})

	c.spawn(t, "etcd --data-dir=/run/etcd --logger=zap --log-level=error")
	c.spawn(t, fmt.Sprintf(`kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=%s
		--tls-cert-file=%s --tls-private-key-file=%s --token-auth-file=%s --service-cluster-ip-range=10.96.0.0/24
		--service-account-issuer=lab --service-account-key-file=%[2]s --service-account-signing-key-file=%[3]s
		--authorization-mode=RBAC --allow-privileged --disable-admission-plugins=TaintNodesByCondition --kubelet-preferred-address-types=InternalIP
		--watch-cache=false --feature-gates=SizeBasedListCostEstimate=false --enable-priority-and-fairness=false
		--endpoint-reconciler-type=none --request-timeout=5m`,
		rig.Address(), cert, key, tokens))
	c.await(t, func() error { return c.call(http.MethodGet, "/readyz", nil, nil) })

	// This does kube-proxy's job for the API server's own service.
	rig.Host(t, "ip", "address", "add", serviceAddress+"/32", "dev", "lo")
	c.daemons = append(c.daemons, rig.Spawn(t, exec.Command("socat", "TCP-LISTEN:443,fork,bind="+serviceAddress, "TCP:127.0.0.1:6443")))
	c.spawn(t, fmt.Sprintf(`kube-controller-manager --kubeconfig=%s --root-ca-file=%s --leader-elect=false --secure-port=0
		--controllers=daemonset,serviceaccount,root-ca-cert-publisher`, c.kubeconfig, cert))
	kubelet := filepath.Join(dir, "kubelet.json")
	node.WriteJSON(t, kubelet, object{
		"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"containerRuntimeEndpoint": node.Endpoint, "runtimeRequestTimeout": rig.Patience.String(), "cgroupDriver": "systemd",
		"authentication": object{"anonymous": object{"enabled": true}, "webhook": object{"enabled": false}},
		"authorization":  object{"mode": "AlwaysAllow"},
		"clusterDNS":     []string{rig.Address()}, "clusterDomain": clusterDomain, "makeIPTablesUtilChains": false,
		"nodeLeaseDurationSeconds": 1200, "localStorageCapacityIsolation": false,
	})
	c.spawn(t, fmt.Sprintf("kubelet --config=%s --kubeconfig=%s --node-ip=%s --hostname-override=%s --housekeeping-interval=1m",
		kubelet, c.kubeconfig, rig.Address(), nodeName))
	return c
}

// await is a slower rig.Eventually, which ends early if a daemon dies.
func (c *cluster) await(t *testing.T, done func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * rig.Patience)
	for err := done(); err != nil; err = done() {
		require.True(t, time.Now().Before(deadline), "gave up: %v", err)
		for _, daemon := range c.daemons {
			require.True(t, daemon.Running(), "%s", daemon)
		}
		time.Sleep(3 * time.Second)
	}
}

// call talks to the API server. Polling with kubectl would take all of the CPU.
func (c *cluster) call(method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, apiServer+path, &body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %s (%w)", method, path, response.Status, text, err)
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(text, out)
}

func (c *cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Host(t, append([]string{filepath.Join(lab.PayloadDir, "kubectl"), "--kubeconfig=" + c.kubeconfig}, args...)...)
}

// schedule does the scheduler's job. The kubelet still checks that the pods fit.
func (c *cluster) schedule(t *testing.T, pods ...string) {
	for _, name := range pods {
		require.NoError(t, c.bind(podsPath, name))
	}
}

func (c *cluster) bind(pods, name string) error {
	return c.call(http.MethodPost, pods+name+"/binding", object{
		"metadata": object{"name": name}, "target": object{"kind": "Node", "name": nodeName},
	}, nil)
}

// awaitInstaller schedules the DaemonSet's pod, and waits until one has done the action.
func (c *cluster) awaitInstaller(t *testing.T, action string) {
	const systemPods = "/api/v1/namespaces/kube-system/pods/"
	c.await(t, func() error {
		var pods struct {
			Items []struct {
				Metadata struct{ Name string }
				Spec     struct {
					NodeName       string
					InitContainers []struct{ Env []struct{ Value string } }
				}
				Status struct {
					Phase                 string
					InitContainerStatuses []struct {
						LastState struct{ Terminated struct{ Message string } }
					}
				}
			}
		}
		err := c.call(http.MethodGet, systemPods, nil, &pods)
		for _, pod := range pods.Items {
			if pod.Spec.NodeName == "" {
				err = c.bind(systemPods, pod.Metadata.Name)
			}
			for _, status := range pod.Status.InitContainerStatuses {
				require.Empty(t, status.LastState.Terminated.Message)
			}
			if pod.Status.Phase == "Running" && pod.Spec.InitContainers[0].Env[0].Value == action {
				return nil
			}
		}
		return fmt.Errorf("the installer is not done: %+v (%w)", pods, err)
	})
}

func (c *cluster) labels(t *testing.T) map[string]string {
	var node struct {
		Metadata struct{ Labels map[string]string }
	}
	require.NoError(t, c.call(http.MethodGet, "/api/v1/nodes/"+nodeName, nil, &node))
	return node.Metadata.Labels
}

type podStatus struct {
	Phase, Message, PodIP string
	ContainerStatuses     []struct {
		Name  string
		State struct{ Terminated struct{ Reason string } }
	}
}

// awaitEnd waits until all of a pod's containers have ended.
func (c *cluster) awaitEnd(t *testing.T, name string) podStatus {
	t.Helper()
	var pod struct{ Status podStatus }
	c.await(t, func() error {
		if err := c.call(http.MethodGet, podsPath+name, nil, &pod); err != nil {
			return err
		}
		if pod.Status.Phase != "Succeeded" && pod.Status.Phase != "Failed" {
			return fmt.Errorf("pod %s: %+v", name, pod.Status)
		}
		return nil
	})
	return pod.Status
}
