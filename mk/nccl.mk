# The library has 780 MB, so it is kept beside the lab's image.
NCCL_VERSION := 2.32.3
NCCL_DIR := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rdmaproxy-lab/nccl-$(NCCL_VERSION)
NCCL := $(NCCL_DIR)/libnccl.so.2

NCCL_LAB = $(LAB) exec -gpu -card mlx5 -card mlx5 -card mlx5-ib $(LAB_FLAGS) -clients test/cards -copy _build/nccl.test -copy $(NCCL)

.PHONY: test-nccl bench-nccl _build/nccl.test

_build/nccl.test: build-core $(NCCL)
	go test -c -trimpath -ldflags=-s -tags lab,nccl -o $@ ./test/cards

test-nccl: _build/nccl.test ## Run NCCL's InfiniBand transport on the emulated ConnectX
	$(NCCL_LAB) -- env RDMA_TEST_THOROUGH=$(THOROUGH) /opt/lab/nccl.test -test.v -test.run=TestNCCL

bench-nccl: _build/nccl.test ## Compare that transport's speed with runc's (LINE_RATE=MB/s)
	$(NCCL_LAB) -line-rate $(LINE_RATE) -- /opt/lab/nccl.test -test.run='^$$' -test.bench=NCCL -test.benchtime=1x

$(NCCL):
	@command -v micromamba >/dev/null || { echo 'NCCL comes from conda-forge: install micromamba first' >&2; exit 1; }
	micromamba create -q -y -p $(NCCL_DIR)/env --override-channels -c conda-forge --no-deps nccl=$(NCCL_VERSION)
	cp $(NCCL_DIR)/env/lib/libnccl.so.2 $@.new
	rm -rf $(NCCL_DIR)/env
	mv $@.new $@
