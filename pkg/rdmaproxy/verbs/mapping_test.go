package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestRingIsChargedWhileItsObjectOrAMappingLives(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	m := do(t, c, c.Request("CREATE_CQ", verbgen.Write))
	cq, offset := m.Output("cq_handle"), m.Output("mi.offset")
	_, err := c.Proxy.Map(offset+pageSize, pageSize)
	assert.Equal(t, unix.EINVAL, err)
	mapping, err := c.Proxy.Map(offset, pageSize)
	require.NoError(t, err)
	assert.True(t, mapping.Once)

	do(t, c, c.Request("RESIZE_CQ", verbgen.Write).SetParam(abi.ParamSubject, cq))
	do(t, c, destroy(c, abi.ObjectCQ, c.Shared(abi.ObjectCQ)))
	assert.EqualValues(t, 2*fakeverbs.RingSize, w.Holdings().QueueMemory)
	do(t, c, destroy(c, abi.ObjectCQ, cq))
	assert.EqualValues(t, fakeverbs.RingSize, w.Holdings().QueueMemory)
	mapping.Close()
	assert.Zero(t, w.Holdings().QueueMemory)
	_, err = c.Proxy.Map(offset, pageSize)
	assert.Equal(t, unix.EINVAL, err)
}

func TestMappingsAreRationed(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{Pin: pin.Config{MaxMapCount: 2}})
	ring := do(t, c, c.Request("CREATE_CQ", verbgen.Write)).Output("mi.offset")
	first, err := c.Proxy.Map(ring, pageSize)
	require.NoError(t, err)
	_, err = c.Proxy.Map(ring, pageSize)
	assert.Equal(t, unix.ENOMEM, err)
	assertRefusedOnce(t, w, refusal.Scatter, "refused mmap")
	first.Close()
	second, err := c.Proxy.Map(ring, pageSize)
	require.NoError(t, err)
	second.Close()
}

func TestResizedSRQTellsWhereItsRingIs(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	const at = 4096
	r := c.Request("MODIFY_SRQ", verbgen.Write).Set("mmap_info_addr", c.ScratchAddr+at)
	before := w.Holdings()
	do(t, c, r)
	mapping, err := c.Proxy.Map(abi.ByteOrder.Uint64(c.Scratch[at:]), pageSize)
	require.NoError(t, err)
	mapping.Close()
	assert.Equal(t, before, w.Holdings())
}
