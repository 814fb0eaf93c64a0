# BUILD_FLAGS goes to tools/build: see `go run ./tools/build -help`.
BUILD_FLAGS ?=

export GOTOOLCHAIN := go$(shell sed -n 's/^go //p' go.mod)

# The tool runs here, whatever the target architecture is.
BUILD_TOOL = CGO_ENABLED=0 GOARCH= go run -trimpath ./tools/build $(if $(GOARCH),-arch=$(GOARCH)) $(BUILD_FLAGS)

.PHONY: build build-core

build: ## Build runsc, its sidecars and the containerd shim into bin/
	$(BUILD_TOOL)

build-core: ## Build only what a sandbox needs: runsc, the Sentry and its C helpers
	$(BUILD_TOOL) -only=core
