# Choose what to measure: make bench BENCH='bw/write --pairs 9' KERNEL=7.3
BENCH ?= targets --platforms systrap --max-time 12m
# An emulated ConnectX, unless CARD names another or is empty, for Soft-RoCE.
bench bench-profile bench-paging: CARD = mlx5
# What the card can send, in MB/s. With 0 it copies as fast as the host can.
LINE_RATE ?= 200
BENCH_OUT ?= _build/bench
# Where the program itself goes.
BENCH_DIR ?= bin

.PHONY: build-bench bench bench-profile bench-paging bench-native

build: build-bench

build-bench:
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags=-w -o "$(BENCH_DIR)/rdmaproxy-bench" ./tools/bench

bench: build-core build-bench ## Compare sandboxes with runc in the lab (BENCH=measures and flags)
	$(LAB) exec $(LAB_FLAGS) -line-rate $(LINE_RATE) -memory 8192 -- rdmaproxy-bench run --out $(BENCH_OUT) $(BENCH)

bench-profile: build-core build-bench ## Profile the Sentry in the lab during one measure (MEASURE=name)
	@mkdir -p $(BENCH_OUT)
	$(LAB) exec $(LAB_FLAGS) -- rdmaproxy-bench profile --out $(BENCH_OUT)/sentry.pprof $(MEASURE)
	go tool pprof -top -cum -nodecount=40 bin/gvisor-bin/gvisor_sentry $(BENCH_OUT)/sentry.pprof

bench-paging: build-core ## Compare on-demand regions with pinned ones in the lab
	go test -c -trimpath -ldflags=-s -tags lab -o _build/paging.test ./test/paging
	$(LAB) exec -kernel 7.3 $(LAB_FLAGS) -line-rate $(LINE_RATE) -clients test/paging -copy _build/paging.test \
		-- /opt/lab/paging.test -test.run='^$$' -test.bench=. -test.benchtime=1x

bench-native: ## Time each verb in a real sandbox on this machine, against a simulated driver; it needs root and strace
	go test -trimpath -tags native -run '^$$' -bench . -benchtime 1x -count 5 ./test/native
