# The last release, which every later commit must stay compatible with.
RELEASED := a3c0c8f
RELEASED_TREE := _build/released-$(RELEASED)
APIDIFF := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5

.PHONY: api-check test-upgrade

$(RELEASED_TREE)/bin/rdmaproxy-bench:
	rm -rf $(RELEASED_TREE)
	mkdir -p $(RELEASED_TREE)
	git archive $(RELEASED) | tar -x -C $(RELEASED_TREE)
	$(MAKE) -C $(RELEASED_TREE) build-core build-bench

api-check: build $(RELEASED_TREE)/bin/rdmaproxy-bench ## Check that the last release's Go names, flags, JSON fields and metrics remain
	GOBIN=$(CURDIR)/_build/tools go install $(APIDIFF)
	tools/api-check.sh _build/tools/apidiff $(RELEASED_TREE) .

test-upgrade: build $(RELEASED_TREE)/bin/rdmaproxy-bench ## Upgrade from the last release, and roll back to it, under a transfer
	go test -c -trimpath -ldflags=-s -tags lab,released -o _build/upgrade.test ./test/install
	ln -sfn released-$(RELEASED)/bin _build/released
	cd test/install && go run -trimpath ../lab/cmd/lab exec $(LAB_FLAGS) -clients . -copy ../../_build/upgrade.test -copy ../../_build/released \
		-- /opt/lab/upgrade.test -test.v -test.run=TestUpgrade
