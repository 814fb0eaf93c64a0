# Programs that the lab's image lacks.
CONTAINERD2 := _build/containerd2/containerd
KUBERNETES := _build/kubernetes
KUBERNETES_VERSION := 1.34.3
KUBERNETES_PROGRAMS := etcd kube-apiserver kube-controller-manager kubelet kubectl
DEVICE_PLUGIN := _build/deviceplugin/k8s-rdma-shared-dp

.PHONY: test-containerd2 test-k8s

$(CONTAINERD2): test/containerd/containerd2/go.mod
	go -C $(<D) build -trimpath -ldflags=-s -tags no_aufs,no_btrfs,no_devmapper,no_zfs,no_tracing \
		-o $(abspath $@) github.com/containerd/containerd/v2/cmd/containerd

test-containerd2: build $(CONTAINERD2) ## Run the tests of pods and of the package on containerd 2, built from source
	$(LAB) test $(LAB_FLAGS) -thorough -run '$(RUN)' -copy $(CONTAINERD2) -env RDMA_TEST_CONTAINERD=/opt/lab/containerd \
		./test/containerd ./test/install

$(KUBERNETES)/bin/kubelet:
	@command -v micromamba >/dev/null || { echo 'Kubernetes comes from conda-forge: install micromamba first' >&2; exit 1; }
	micromamba create -q -y -p $(abspath $(KUBERNETES)) --override-channels -c conda-forge etcd \
		$(foreach part,server node client,kubernetes-$(part)=$(KUBERNETES_VERSION))

$(DEVICE_PLUGIN): test/k8s/deviceplugin/go.mod
	go -C $(<D) build -trimpath -ldflags=-s -o $(abspath $@) github.com/Mellanox/k8s-rdma-shared-dev-plugin/cmd/k8s-rdma-shared-dp

test-k8s: image $(KUBERNETES)/bin/kubelet $(DEVICE_PLUGIN) ## Take a bare node through deploy/, on a real kubelet in the lab
	go test -c -trimpath -ldflags=-s -tags lab,k8s -o _build/k8s.test ./test/k8s
	cd test/k8s && go run -trimpath ../lab/cmd/lab exec $(LAB_FLAGS) -systemd -gpu -card mlx5 -card efa -clients . \
		$(addprefix -copy ../../,_build/k8s.test _build/rdmaproxy-image.tar $(DEVICE_PLUGIN) $(addprefix $(KUBERNETES)/bin/,$(KUBERNETES_PROGRAMS))) \
		-- /opt/lab/k8s.test -test.v -test.timeout=1h -test.run='$(RUN)'
