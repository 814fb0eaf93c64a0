// Package k8s takes a bare node through deploy/, on a real kubelet with the systemd cgroup
// driver and an emulated ConnectX. Its tests need the build tags "lab" and "k8s": see
// "make test-k8s".
package k8s
