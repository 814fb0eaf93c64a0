# --config=unit, --config=lab, or nothing for both.
BAZEL_FLAGS ?= --config=unit

.PHONY: test-bazel

test-bazel: lab-image ## Run the unit tests through Bazel (BAZEL_FLAGS= adds the lab tests)
	tools/bazel/bazel.sh test $(BAZEL_FLAGS) //...
