apiVersion: v1
kind: Pod
metadata:
  name: greedy
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  # The limit is the pod's alone, so that no container's limit stands in for it.
  resources:
    limits:
      memory: 256Mi
  containers:
    - name: greedy
      image: localhost/perftest:latest
      imagePullPolicy: Never
      env:
        - {name: RDMA_TEST_DEVICE, value: mlx5_0}
        - {name: RDMA_TEST_GID, value: "3"}
      command:
        - sh
        - -ec
        - |
          # 512 MiB, past the limit; then 64 MiB, which must still work.
          printf '%s\n' 'map 536870912' register 'register 67108864' transfer | pin
          # 200 MiB, within the budget, after the heap has taken 150 MiB.
          printf '%s\n' 'map 157286400' touch 'map 209715200' register | pin
      resources:
        limits:
          rdma/hca: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: broken
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  containers:
    - name: broken
      image: localhost/perftest:latest
      imagePullPolicy: Never
      resources:
        limits:
          rdma/broken: 1
    - name: sibling
      image: localhost/perftest:latest
      imagePullPolicy: Never
      command: [sh, -c, echo alive]
---
apiVersion: v1
kind: Pod
metadata:
  name: hugepages
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  volumes:
    - name: huge
      emptyDir:
        medium: HugePages
  containers:
    - name: hugepages
      image: localhost/perftest:latest
      imagePullPolicy: Never
      env:
        - {name: RDMA_TEST_DEVICE, value: mlx5_0}
      command: [huge_pages, /hugepages]
      volumeMounts:
        - {name: huge, mountPath: /hugepages}
      resources:
        limits:
          memory: 256Mi
          hugepages-2Mi: 16Mi
          rdma/hca: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: shm
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 8Mi
  containers:
    - name: shm
      image: localhost/perftest:latest
      imagePullPolicy: Never
      env:
        - {name: RDMA_TEST_DEVICE, value: mlx5_0}
      command: [sh, -c, "huge_pages /dev/shm; dd if=/dev/zero of=/dev/shm/file bs=1M count=16; stat -c %s /dev/shm/file"]
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      resources:
        limits:
          memory: 256Mi
          rdma/hca: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: named-gpu
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  containers:
    - name: named-gpu
      image: localhost/perftest:latest
      imagePullPolicy: Never
      resources:
        limits:
          nvidia.com/named-gpu: 1

---
apiVersion: v1
kind: Pod
metadata:
  name: host-network
spec:
  runtimeClassName: gvisor-rdma-host
  restartPolicy: Never
  hostNetwork: true
  containers:
    - name: host-network
      image: localhost/perftest:latest
      imagePullPolicy: Never
      command: [sh, -c, "ls /sys/class/net; ibv_devices"]
      resources:
        limits:
          rdma/hca: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: wrong-class
spec:
  runtimeClassName: gvisor-rdma
  hostNetwork: true
  containers:
    - name: wrong-class
      image: localhost/perftest:latest
      imagePullPolicy: Never
---
apiVersion: v1
kind: Pod
metadata:
  name: privileged
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  volumes:
    - name: infiniband
      hostPath: {path: /dev/infiniband}
  containers:
    - name: privileged
      image: localhost/perftest:latest
      imagePullPolicy: Never
      securityContext: {privileged: true}
      env:
        - {name: RDMA_TEST_DEVICE, value: mlx5_0}
        - {name: RDMA_TEST_GID, value: "3"}
      command: [sh, -c, "printf '%s\\n' 'map 65536' register transfer | pin"]
      volumeMounts:
        - {name: infiniband, mountPath: /dev/infiniband}
