GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
DEADCODE := golang.org/x/tools/cmd/deadcode@v0.51.0
# The patched gVisor serves the code with and without the hooks. These tools
# cannot take -modfile, so they get a workspace.
WRITE_WORKSPACE = { grep '^go ' go.mod; echo 'use ..'; echo 'replace gvisor.dev/gvisor => ./gvisor'; } >_build/lint.work
IN_WORKSPACE = GOFLAGS=-trimpath GOWORK=$(CURDIR)/_build/lint.work
LINT = $(IN_WORKSPACE) _build/tools/golangci-lint run

.PHONY: lint checklocks deadcode cross-check

cross-check: ## Compile the product for arm64
	$(BUILD_TOOL) -arch=arm64 go build ./pkg/... ./runsc/... ./tools/bench/... ./tools/installer

lint: checklocks ## Run go vet, checklocks and golangci-lint
	$(BUILD_TOOL) -tags=image,lab,nccl,k8s,released,native go vet ./...
	GOBIN=$(CURDIR)/_build/tools go install $(GOLANGCI_LINT)
	$(WRITE_WORKSPACE)
	$(LINT) --build-tags=rdmahooks ./...
	$(LINT) --disable=unused $(sort $(dir $(shell grep -rl '^//go:build !rdmahooks' pkg runsc)))

checklocks:
	GOBIN=$(CURDIR)/_build/tools go install gvisor.dev/gvisor/tools/checklocks/cmd/checklocks@$$(go list -m -f '{{.Version}}' gvisor.dev/gvisor)
	go vet -trimpath -vettool=$(CURDIR)/_build/tools/checklocks -inferred=false ./pkg/rdmaproxy/...

deadcode: build-core ## Fail on each function that no program calls
	GOBIN=$(CURDIR)/_build/tools go install $(DEADCODE)
	$(WRITE_WORKSPACE)
	! $(IN_WORKSPACE) _build/tools/deadcode -tags=rdmahooks -filter='rdmaproxy/(pkg|runsc|tools|internal/[^t])' ./... 2>&1 | grep .
