# The time is shared out evenly among the fuzzers whose "package:name" matches FUZZ.
FUZZ ?= .
FUZZ_SECONDS ?= 1800
FUZZ_WORKERS ?= $(shell nproc)

.PHONY: fuzz

fuzz: ## Run the fuzzers for thirty minutes in all (FUZZ=pattern, FUZZ_SECONDS, FUZZ_WORKERS)
	@tools/fuzz.sh '$(FUZZ)' $(FUZZ_SECONDS) $(FUZZ_WORKERS)
