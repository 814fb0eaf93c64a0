# kubectl apply -k deploy/
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - installer.yaml
  - runtimeclass.yaml
# What `make image` builds. Give the name under which your nodes can pull it.
images:
  - name: rdmaproxy
    newName: localhost/rdmaproxy
    newTag: 0.1.0
