.PHONY: test-arm64

test-arm64: ## Run the main job and the pin limits in an emulated arm64 guest; it needs root
	tools/dist/cross-compiler.sh arm64
	$(BUILD_TOOL) -arch=arm64 -only=core -o _build/arm64
	test/arm64/run.sh _build/arm64
