//go:build rdmahooks

package boot

import (
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

// Main runs the Sentry. It does not return.
func Main() {
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}
