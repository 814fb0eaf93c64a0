FIRST_RELEASE := a3c0c8f
LAST_RELEASE := 652a8a3

.PHONY: test-upgrade

_build/released-%/bin/runsc:
	rm -rf _build/released-$*
	mkdir -p _build/released-$*
	git archive $* | tar -x -C _build/released-$*
	$(MAKE) -C _build/released-$* build

test-upgrade: build $(foreach r,$(FIRST_RELEASE) $(LAST_RELEASE),_build/released-$r/bin/runsc) ## Upgrade from the releases, and roll back to the last, under a transfer
	go test -c -trimpath -ldflags=-s -tags lab,released -o _build/upgrade.test ./test/install
	ln -sfn released-$(LAST_RELEASE)/bin _build/released
	ln -sfn released-$(FIRST_RELEASE)/bin _build/first-release
	cd test/install && go run -trimpath ../lab/cmd/lab exec $(LAB_FLAGS) -clients . $(addprefix -copy ../../_build/,upgrade.test released first-release) \
		-- /opt/lab/upgrade.test -test.v -test.run=Upgrade
