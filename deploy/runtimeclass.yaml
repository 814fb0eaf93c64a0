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
