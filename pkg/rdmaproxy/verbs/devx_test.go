package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const devxObject, devxUmem abi.Object = abi.DriverNamespace + 1, abi.DriverNamespace + 2

// values are members of a firmware command.
type values map[firmware.Field]uint64

func firmwareRequest(c *fakeverbs.Client, method firmware.Method, size int, v values) *verbgen.Request {
	name, attr := []string{"OTHER", "OBJ_CREATE", "OBJ_MODIFY", "OBJ_QUERY"}[method], abi.DriverNamespace+min(uint16(method), 1)
	r := c.Request("MLX5_IB_METHOD_DEVX_"+name, verbgen.Method)
	r.Arg(attr).Resize(size)
	clear(r.Arg(attr).Data)
	for field, value := range v {
		field.Put(r.Arg(attr).Data, value)
	}
	return r
}

func TestNoBitOutsideAMaskReachesTheHost(t *testing.T) {
	w := fakeverbs.New(t, fakeverbs.Config{})
	c := w.Open(t, mlx5.Driver)
	c.Shared(devxObject)
	onHostCall(w, func(call *fakeverbs.Call) error {
		t.Fatalf("%v reached the host", call.Verb)
		return nil
	})
	defer w.SetHook(nil)
	flipped := 0
	for _, command := range firmware.Commands {
		for bit := range 8 * (command.Size + 8) {
			if !command.Allows(bit) {
				r := firmwareRequest(c, command.Method, command.Size+8, values{firmware.Opcode: uint64(command.Opcode), {Offset: bit, Width: 1}: 1})
				require.Equal(t, unix.EOPNOTSUPP, try(c, r), "bit %#x of %s", bit, command.Name)
				flipped++
			}
		}
	}
	assert.Greater(t, flipped, 15000)
}

func TestAQueueKeepsItsUmem(t *testing.T) {
	w := fakeverbs.New(t, fakeverbs.Config{})
	c := w.Open(t, mlx5.Driver)
	registered := do(t, c, c.Request("MLX5_IB_METHOD_DEVX_UMEM_REG", verbgen.Method).SetParam(abi.ParamLength, 4096))
	umem, _ := registered.Created()
	id := uint64(abi.ByteOrder.Uint32(registered.Data(abi.DriverNamespace + 4)))
	queue := func(umem, offset, record uint64) *verbgen.Request {
		rings := firmware.RMPRings
		return firmwareRequest(c, firmware.Create, firmware.ContextSize, values{
			firmware.Opcode: firmware.CreateRMP, firmware.LogRMPStride: 5, firmware.LogRMPSize: 6,
			rings.Umem: umem, rings.Offset: offset, rings.RecordUmem: id, rings.RecordOffset: record,
		})
	}
	for _, bad := range [][3]uint64{{id + 1, 0, 0}, {id, 2049, 0}, {id, 1<<64 - 8, 0}, {id, 0, 4089}} {
		assert.Equal(t, unix.EINVAL, try(c, queue(bad[0], bad[1], bad[2])), bad)
	}
	user := create(t, c, queue(id, 2048, 4088))
	assert.Equal(t, unix.EBUSY, try(c, destroy(c, devxUmem, umem)))
	do(t, c, destroy(c, devxObject, user))
	do(t, c, destroy(c, devxUmem, umem))
	assert.Equal(t, unix.EINVAL, try(c, queue(id, 0, 0)))
}

func TestReservedNumbersCountInFull(t *testing.T) {
	w := fakeverbs.New(t, fakeverbs.Config{Caps: map[account.Resource]uint64{account.Objects: 100}})
	c := w.Open(t, mlx5.Driver)
	reserve := func() *verbgen.Request {
		return firmwareRequest(c, firmware.Create, 32, values{firmware.Opcode: firmware.CreateObject, firmware.ObjectType: firmware.ReservedQPNs, firmware.LogRange: 6})
	}
	first := create(t, c, reserve())
	assert.Equal(t, unix.ENOMEM, try(c, reserve()))
	do(t, c, destroy(c, devxObject, first))
	do(t, c, reserve())
}

func TestSoftRoCEKeepsAQueuePairWhileAWindowMayBeBound(t *testing.T) {
	_, c := openRXE(t, fakeverbs.Config{})
	idle, sending := c.Create(abi.ObjectQP), c.Create(abi.ObjectQP)
	do(t, c, c.Request("MODIFY_QP", verbgen.InvokeWrite).SetParam(abi.ParamSubject, sending).SetParam(abi.ParamState, abi.QPStateRTS))
	window := create(t, c, c.Request("ALLOC_MW", verbgen.InvokeWrite).SetParam(abi.ParamType, abi.WindowOfQP))
	do(t, c, destroy(c, abi.ObjectQP, idle))
	assert.Equal(t, unix.EBUSY, try(c, destroy(c, abi.ObjectQP, sending)))
	do(t, c, destroy(c, abi.ObjectMW, window))
	do(t, c, destroy(c, abi.ObjectQP, sending))
}
