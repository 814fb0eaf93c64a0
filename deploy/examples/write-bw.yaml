# Two pods that run ib_write_bw with no privileges, no IPC_LOCK and no memlock
# tuning. They meet over the pod network, and then talk RDMA.
# Replace rdma/hca with the resource that your device plugin offers.
apiVersion: v1
kind: Service
metadata:
  name: write-bw-server
spec:
  clusterIP: None
  selector:
    app: write-bw-server
---
apiVersion: v1
kind: Pod
metadata:
  name: write-bw-server
  labels:
    app: write-bw-server
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: server
      image: localhost/perftest:latest
      imagePullPolicy: IfNotPresent
      command: [ib_write_bw, --CPU-freq, --iters=1000]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        limits:
          memory: 256Mi
          rdma/hca: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: write-bw-client
  labels:
    app: write-bw-client
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: client
      image: localhost/perftest:latest
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - until ib_write_bw --CPU-freq --iters=1000 write-bw-server; do sleep 2; done
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        limits:
          memory: 256Mi
          rdma/hca: 1
