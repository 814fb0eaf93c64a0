GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# The patched gVisor serves the code with and without the hooks, and is compiled already.
LINT = GOFLAGS='-trimpath -modfile=$(CURDIR)/_build/patched.mod' _build/tools/golangci-lint run --allow-parallel-runners

.PHONY: lint

lint: ## Run go vet and golangci-lint
	$(BUILD_TOOL) -tags=lab go vet ./...
	GOBIN=$(CURDIR)/_build/tools go install $(GOLANGCI_LINT)
	$(LINT) --build-tags=rdmahooks ./...
	$(LINT) $(sort $(dir $(shell grep -rl '^//go:build !rdmahooks' pkg runsc)))
