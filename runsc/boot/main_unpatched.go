//go:build !rdmahooks

package boot

import "log"

// Main exits with an error: stock gVisor has no hooks, and would run its own
// proxy instead of ours.
func Main() {
	log.Fatal("this Sentry was built without gVisor's hook patches; build it with `make build`")
}
