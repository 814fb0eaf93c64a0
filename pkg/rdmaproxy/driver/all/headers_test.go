//go:build image

package all

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestTablesMatchKernelHeaders(t *testing.T) {
	require.NotEmpty(t, driver.All())
	for _, d := range driver.All() {
		t.Run(d.Name, func(t *testing.T) {
			facts := uapitest.TableFacts(abi.NewTable(d.Extension(driver.Options{DEVX: driver.DEVXFull})))
			facts["RDMA_DRIVER_"+strings.ToUpper(d.Name)] = uint64(d.ID)
			uapitest.Check(t, facts, uapitest.UverbsHeaders...)
		})
	}
}
