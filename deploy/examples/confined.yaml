# A job whose pods reach only one another over RDMA. Each has an interface of its own in
# the job's subnet, here from Multus and an SR-IOV network named job-a.
#
# An annotation can only narrow what the runtime's flags allow, but a pod's author can
# leave it out: have an admission policy require it.
apiVersion: batch/v1
kind: Job
metadata:
  name: confined
spec:
  completions: 2
  parallelism: 2
  completionMode: Indexed
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: job-a
        dev.gvisor.rdmaproxy.peers: 10.79.0.0/24
        dev.gvisor.rdmaproxy.sources: own
        dev.gvisor.rdmaproxy.traffic-classes: "0"
      labels:
        app: confined
    spec:
      runtimeClassName: gvisor-rdma
      restartPolicy: Never
      subdomain: confined
      automountServiceAccountToken: false
      containers:
        - name: rank
          image: localhost/perftest:latest
          imagePullPolicy: IfNotPresent
          env:
            # For UCX and Open MPI, which would otherwise want datagrams. Those could get round the rules.
            - {name: UCX_TLS, value: "^ud,ud:aux,dc"}
          command:
            - sh
            - -c
            - |
              [ "$JOB_COMPLETION_INDEX" = 0 ] && exec ib_write_bw --CPU-freq
              until ib_write_bw --CPU-freq confined-0.confined; do sleep 2; done
          resources:
            limits:
              memory: 256Mi
              rdma/hca: 1
---
apiVersion: v1
kind: Service
metadata:
  name: confined
spec:
  clusterIP: None
  selector:
    app: confined
