package host

import (
	"fmt"
	"strings"

	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

// EssentialSidecars are those without which no sandbox starts. The others each
// serve one optional feature.
var EssentialSidecars = []*gvisorbinaries.Binary{
	&gvisorbinaries.GvisorSentry, &gvisorbinaries.GvisorSentryPrewarmer, &gvisorbinaries.ProcUmounter,
}

// checkSidecars fails, with the remedy, if an essential sidecar is unusable.
func checkSidecars() error {
	dir, err := gvisorbinaries.Dir()
	if err != nil {
		return err
	}
	var missing []string
	for _, binary := range EssentialSidecars {
		if _, err := binary.Path(); err != nil {
			missing = append(missing, binary.Name)
		}
	}
	if missing != nil {
		return missingSidecars(dir, missing)
	}
	return nil
}

// missingSidecars also stands in for the download of upstream's sidecars, whose
// Sentry lacks the proxy.
func missingSidecars(dir string, names []string) error {
	return fmt.Errorf("%s lacks %s; install rdmaproxy again, with `make install` or from its package", dir, strings.Join(names, ", "))
}
