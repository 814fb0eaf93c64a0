# The go command fetches the toolchain that go.mod names, whichever is installed.
export GOTOOLCHAIN := go$(shell sed -n 's/^go //p' go.mod)
export CGO_ENABLED := 0

LAB := go run -trimpath ./test/lab/cmd/lab

# Narrow the lab tests: make lab-test KERNEL=7.3 RUN=Pingpong PACKAGES=./test/rdma
KERNEL ?=
# An emulated card in place of the usual machines: mlx5, mlx5-ib, mlx5-all or efa.
CARD ?=
RUN ?=
PACKAGES ?= ./...
# THOROUGH=1 adds the slowest tests, and runs the slow ones on each kernel.
THOROUGH ?=
LAB_FLAGS = $(if $(KERNEL),-kernel $(KERNEL)) $(addprefix -card ,$(CARD))

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help test unit unit-image lab-test test-hardware demo shell lab-image

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | awk -F'\t' '{ printf "  %-16s %s\n", $$1, $$2 }'

test: unit unit-image lab-test ## Run the unit tests and the lab tests

unit: ## Run the unit tests, with the race detector; they need neither root nor the lab
	CGO_ENABLED=1 go test -trimpath -race ./...

unit-image: lab-image ## Run the unit tests that need the image's kernel headers and rdma-core
	go test -trimpath -tags=image $(sort $(dir $(shell grep -rl '^//go:build image' --include='*.go' ./deploy ./internal ./pkg ./test ./tools)))

lab-test: build ## Run the end-to-end tests in the lab, on Soft-RoCE and the emulated cards
	$(LAB) test $(LAB_FLAGS) $(if $(THOROUGH),-thorough) -run '$(RUN)' $(PACKAGES)

test-hardware: build ## Run the end-to-end tests on this host's card: DEVICE=mlx5_0
	$(if $(DEVICE),,$(error Name a device that ibv_devices lists: make test-hardware DEVICE=mlx5_0))
	$(LAB) hardware -device $(DEVICE) $(if $(IN_LAB),-in-lab) -run '$(RUN)' ./test/rdma $(if $(GID),-args -gid $(GID))

# A card without a line rate is as fast as the host has time for, which swings widely.
demo: CARD = mlx5
demo: build-core ## Run ib_write_bw under runc and under gVisor, and write into a GPU, all emulated
	go build -trimpath -o _build/demo ./test/demo
	$(LAB) exec $(LAB_FLAGS) -gpu -line-rate 100 -clients test/demo -copy _build/demo -- /opt/lab/demo

shell: build-core ## Open a shell in a sandbox that has a device, in the lab
	$(LAB) shell $(LAB_FLAGS) -- runsc --rdmaproxy do bash

lab-image:
	@$(LAB) image >/dev/null

include $(wildcard mk/*.mk)
