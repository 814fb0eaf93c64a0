// Package all registers every supported driver.
package all

import (
	// Each driver registers itself.
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/bnxtre"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/efa"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/irdma"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
)
