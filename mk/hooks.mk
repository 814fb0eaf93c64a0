.PHONY: unit-hooks

test: unit-hooks

unit-hooks: ## Run the unit tests that need the patched gVisor
	$(BUILD_TOOL) go test ./runsc/boot
