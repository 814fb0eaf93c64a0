# A pod with a GPU and an RDMA card. NVIDIA's device plugin must hand GPUs over by CDI:
# DEVICE_LIST_STRATEGY=cdi-cri, or cdi.enabled=true in the GPU Operator.
apiVersion: v1
kind: Pod
metadata:
  name: gpudirect
spec:
  runtimeClassName: gvisor-rdma
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: gpudirect
      # It needs a perftest that was built with CUDA.
      image: localhost/perftest:latest
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -ec
        - |
          run='ib_write_bw --CPU-freq --use_cuda=0 --use_cuda_dmabuf'
          $run & sleep 5
          $run 127.0.0.1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        limits:
          memory: 1Gi
          nvidia.com/gpu: 1
          rdma/hca: 1
