PREFIX ?= /usr/local
VERSION ?= $(shell sed -n 's/^[[:space:]]*defaultVersion *= "\(.*\)"/\1/p' tools/build/binaries.go)
DIST_ARCHES ?= amd64 arm64
IMAGE ?= localhost/rdmaproxy:$(VERSION)
IMAGE_FILE := _build/rdmaproxy-image.tar

.PHONY: install uninstall dist image test-install

# Under sudo it takes bin/ as it is: root may have no Go, and should own no
# file in the checkout.
install: $(if $(SUDO_USER),,build) ## Install the binaries in $(DESTDIR)$(PREFIX)/bin
	tools/dist/install.sh bin "$(DESTDIR)$(PREFIX)/bin"

uninstall: ## Remove what install put there
	rm -rf $(foreach name,runsc containerd-shim-runsc-v1 rdmaproxy-bench gvisor-bin,"$(DESTDIR)$(PREFIX)/bin/$(name)")

dist: ## Write a tarball and a .deb for each of DIST_ARCHES to dist/, with checksums
	rm -rf dist _build/dist
	set -e; for arch in $(DIST_ARCHES); do \
		tools/dist/cross-compiler.sh $$arch; \
		$(BUILD_TOOL) -arch=$$arch -version=$(VERSION) -o _build/dist/$$arch; \
		GOARCH=$$arch $(MAKE) -s build-bench BENCH_DIR=_build/dist/$$arch; \
		for kind in tar deb; do tools/dist/package.sh $$kind _build/dist/$$arch $(VERSION) $$arch dist; done; \
	done
	cd dist && sha256sum rdmaproxy* | tee SHA256SUMS

image: build ## Pack the image of deploy/, named IMAGE, for docker load or ctr images import
	go build -trimpath -buildvcs=false -ldflags=-s -o _build/installer ./tools/installer
	tools/dist/image.sh bin _build/installer $(IMAGE) $$(go env GOARCH) $(IMAGE_FILE)

test-install: build ## Check that a fresh clone installs the same binaries
	tools/dist/check-clone.sh
