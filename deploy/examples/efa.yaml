# A pod that runs ib_send_bw on an Elastic Fabric Adapter, which has SRD in place of
# reliable connections. The resource is that of AWS's EFA device plugin.
apiVersion: v1
kind: Pod
metadata:
  name: efa
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: efa
      image: localhost/perftest:latest
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -ec
        - |
          run='ib_send_bw --CPU-freq --connection=SRD --gid-index=0 --size=4096'
          $run &
          # The client tries again for as long as the server waits.
          until $run 127.0.0.1; do kill -0 $!; sleep 2; done
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        limits:
          memory: 256Mi
          vpc.amazonaws.com/efa: 1
