.PHONY: soak

soak: build-core ## Run the long trials in the lab: races, kills, exhaustion and soak
	$(LAB) test -kernel $(or $(KERNEL),6.12) -run '$(RUN)' ./test/trials -args -long -thorough=1
