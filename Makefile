# The go command fetches the toolchain that go.mod names, whichever is installed.
export GOTOOLCHAIN := go$(shell sed -n 's/^go //p' go.mod)
export CGO_ENABLED := 0

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
LAB := go run -trimpath ./test/lab/cmd/lab

# Narrow the lab tests: make lab-test KERNEL=7.3 RUN=Pingpong PACKAGES=./test/rdma
KERNEL ?=
RUN ?=
PACKAGES ?= ./...
LAB_FLAGS = $(if $(KERNEL),-kernel $(KERNEL))

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help test unit lab-test lint lab-image

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | awk -F'\t' '{ printf "  %-16s %s\n", $$1, $$2 }'

test: unit lab-test ## Run the unit tests and the lab tests

# Some unit tests read the kernels' headers from the image.
unit: lab-image ## Run the unit tests, with the race detector
	CGO_ENABLED=1 go test -trimpath -race ./...

lab-test: build ## Run the end-to-end tests in the lab, on both kernels
	$(LAB) test $(LAB_FLAGS) -run '$(RUN)' $(PACKAGES)

lab-image:
	@$(LAB) image >/dev/null

lint: ## Run the linters
	go run $(GOLANGCI_LINT) run ./...

include $(wildcard mk/*.mk)
