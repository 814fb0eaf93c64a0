package rdmaproxy_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

func TestObjectsFollowTheMemoryLimit(t *testing.T) {
	_, c := openRXE(t, rdmaproxy.Config{Pin: pin.Config{MemoryLimit: 1 << 20}})
	for range 256 {
		create(t, c, c.Request("ALLOC_PD", verbgen.Write))
	}
	require.ErrorIs(t, try(c, c.Request("ALLOC_PD", verbgen.Write)), unix.ENOMEM)
}
