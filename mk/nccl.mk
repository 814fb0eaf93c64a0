# The library has 780 MB, so it is kept beside the lab's image.
NCCL_VERSION := 2.32.3
NCCL_DIR := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rdmaproxy-lab/nccl-$(NCCL_VERSION)
NCCL := $(NCCL_DIR)/libnccl.so.2

.PHONY: test-nccl

test-nccl: build-core $(NCCL) ## Run NCCL's InfiniBand transport on the emulated ConnectX
	go test -c -trimpath -ldflags=-s -tags lab,nccl -o _build/nccl.test ./test/cards
	$(LAB) exec -card mlx5 -card mlx5 -card mlx5-ib $(LAB_FLAGS) -clients test/cards -copy _build/nccl.test -copy $(NCCL) \
		-- /opt/lab/nccl.test -test.v -test.run=TestNCCL

$(NCCL):
	@command -v micromamba >/dev/null || { echo 'NCCL comes from conda-forge: install micromamba first' >&2; exit 1; }
	micromamba create -q -y -p $(NCCL_DIR)/env --override-channels -c conda-forge --no-deps nccl=$(NCCL_VERSION)
	cp $(NCCL_DIR)/env/lib/libnccl.so.2 $@.new
	rm -rf $(NCCL_DIR)/env
	mv $@.new $@
