GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# The patched gVisor serves the code with and without the hooks. golangci-lint
# cannot take -modfile, so it gets a workspace.
LINT = GOFLAGS=-trimpath GOWORK=$(CURDIR)/_build/lint.work _build/tools/golangci-lint run

.PHONY: lint cross-check

cross-check: ## Compile the product for arm64
	$(BUILD_TOOL) -arch=arm64 go build ./pkg/... ./runsc/... ./tools/bench/... ./tools/installer

lint: ## Run go vet and golangci-lint
	$(BUILD_TOOL) -tags=image,lab,nccl,k8s,released,native go vet ./...
	GOBIN=$(CURDIR)/_build/tools go install $(GOLANGCI_LINT)
	{ grep '^go ' go.mod; echo 'use ..'; echo 'replace gvisor.dev/gvisor => ./gvisor'; } >_build/lint.work
	$(LINT) --build-tags=rdmahooks ./...
	$(LINT) --disable=unused $(sort $(dir $(shell grep -rl '^//go:build !rdmahooks' pkg runsc)))
