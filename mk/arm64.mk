PAGE_KIB ?= 4

.PHONY: test-arm64

test-arm64: ## Run the main job and the pin limits in an emulated arm64 guest (PAGE_KIB=4 or 64); it needs root
	tools/dist/cross-compiler.sh arm64
	$(BUILD_TOOL) -arch=arm64 -only=core -o _build/arm64
	test/arm64/run.sh _build/arm64 $(PAGE_KIB)
