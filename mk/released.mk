# The last release.
RELEASED := 652a8a3
RELEASED_TREE := _build/released-$(RELEASED)

.PHONY: test-upgrade

$(RELEASED_TREE)/bin/rdmaproxy-bench:
	rm -rf $(RELEASED_TREE)
	mkdir -p $(RELEASED_TREE)
	git archive $(RELEASED) | tar -x -C $(RELEASED_TREE)
	$(MAKE) -C $(RELEASED_TREE) build-core build-bench

test-upgrade: build $(RELEASED_TREE)/bin/rdmaproxy-bench ## Upgrade from the last release, and roll back to it, under a transfer
	go test -c -trimpath -ldflags=-s -tags lab,released -o _build/upgrade.test ./test/install
	ln -sfn released-$(RELEASED)/bin _build/released
	cd test/install && go run -trimpath ../lab/cmd/lab exec $(LAB_FLAGS) -clients . -copy ../../_build/upgrade.test -copy ../../_build/released \
		-- /opt/lab/upgrade.test -test.v -test.run=TestUpgrade
