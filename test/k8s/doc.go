// Package k8s runs the files of deploy/ on a real etcd, API server and kubelet.
// Its tests need the build tags "lab" and "k8s": see "make test-k8s".
package k8s
