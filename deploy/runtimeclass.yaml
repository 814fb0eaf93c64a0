# Pods that name this class run in a gVisor sandbox with the RDMA proxy.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: gvisor-rdma
# The runtime's name in containerd's configuration.
handler: runsc-rdma
# The sandbox's own memory, which is added to the pod's limit.
overhead:
  podFixed:
    memory: 64Mi
scheduling:
  nodeSelector:
    gvisor-rdma: "true"
---
# For pods with hostNetwork. Their sockets are the host's, which isolates them less, so
# let only the namespaces that may have hostNetwork use this class.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: gvisor-rdma-host
handler: runsc-rdma-host
overhead:
  podFixed:
    memory: 64Mi
scheduling:
  nodeSelector:
    gvisor-rdma: "true"
