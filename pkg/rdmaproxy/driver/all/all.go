// Package all registers every supported driver.
package all

import (
	// Each driver registers itself.
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
)
