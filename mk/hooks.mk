.PHONY: unit-hooks

test: unit-hooks

# The skipped test is part of `make unit`, and runs the build tool itself.
unit-hooks: ## Run the unit tests that need the patched gVisor
	$(BUILD_TOOL) go test -skip TestFilterWithoutTheProxy ./runsc/boot ./pkg/rdmaproxy/shadow ./pkg/rdmaproxy/paging
