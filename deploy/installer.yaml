# Installs runsc on the nodes that have the label gvisor-rdma-install=true, and gives
# the label gvisor-rdma=true to those where `runsc rdma doctor` then passes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmaproxy
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: rdmaproxy
  template:
    metadata:
      labels:
        app: rdmaproxy
    spec:
      nodeSelector:
        gvisor-rdma-install: "true"
      # Nodes with accelerators are usually tainted.
      tolerations:
        - operator: Exists
      serviceAccountName: rdmaproxy
      hostPID: true
      initContainers:
        - name: install
          image: rdmaproxy
          args: [$(ACTION), $(RUNSC_FLAGS)]
          env:
            # Or remove.
            - name: ACTION
              value: install
            # Such as --rdmaproxy-node-pin-limit=60%. Add --huge-pages to set the node up for
            # those, and --host-network=false to leave out the runtime for hostNetwork pods.
            - name: RUNSC_FLAGS
              value: ""
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
      # A DaemonSet's pod must keep running. It needs no privilege for that.
      containers:
        - name: idle
          image: rdmaproxy
          args: [idle]
          resources:
            requests:
              cpu: 1m
              memory: 16Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rdmaproxy
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rdmaproxy
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rdmaproxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rdmaproxy
subjects:
  - kind: ServiceAccount
    name: rdmaproxy
    namespace: kube-system
