package firmware

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func blank(c *Command) []byte {
	command := make([]byte, c.Size)
	Opcode.Put(command, uint64(c.Opcode))
	return command
}

func TestFieldsReadWhatWasPut(t *testing.T) {
	for _, c := range Commands {
		for _, f := range c.Fields {
			if f.Width > 0 && f.Width <= 64 {
				command, value := make([]byte, c.Size), uint64(0xa5c3_96f0_1e2d_4b87)&(1<<f.Width-1)|1
				f.Put(command, value)
				assert.Equal(t, value, f.Get(command), "%s of %s", f.Name, c.Name)
			}
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	rtr := byOpcode[InitToRTR]
	for want, f := range map[string]Field{
		"vhca_tunnel_id": dangerous[0][1], "secondary_address_path": at("", 0x2e0, 1), "opt_param_mask": Optional, "fl ": at("", 0x180, 1),
	} {
		command := blank(rtr)
		f.Put(command, 1)
		assert.ErrorContains(t, Rebuild(nil, command, Modify), want)
	}
	assert.ErrorContains(t, Rebuild(nil, append([]byte{9, 4}, make([]byte, 14)...), Create), "CREATE_SQ")
	assert.ErrorContains(t, Rebuild(nil, blank(rtr)[:100], Modify), "needs 272")
}

func TestOnlyListedCapabilitiesAreSeen(t *testing.T) {
	command, answer := blank(byOpcode[QueryCapabilities]), bytes.Repeat([]byte{0xff}, 4112)
	Censor(answer, command, false)
	for name, offset := range map[string]int{"tag_matching": 0x5f0, "dma_mmo_qp": 0x748, "pg": 0x227, "sho": 0x217, "ext_stride_num_range": 0x3a0} {
		assert.Zero(t, body.at(name, offset, 1).Get(answer), name)
	}
	assert.EqualValues(t, 1<<ReservedQPNs, body.at("general_obj_types", 0x400, 64).Get(answer))
	assert.EqualValues(t, 1, dct.Get(answer))
	assert.Zero(t, slices.Max(answer[pageSize:]))
	Censor(answer, command, true)
	assert.Zero(t, dct.Get(answer))

	OpMod.Put(command, 7<<1)
	assert.ErrorContains(t, Rebuild(nil, command, Other), "page 0x7")
}

func FuzzRebuild(f *testing.F) {
	for i, c := range Commands {
		f.Add(blank(&Commands[i]), uint8(c.Method))
	}
	f.Fuzz(func(t *testing.T, from []byte, method uint8) {
		to := make([]byte, len(from))
		if Rebuild(to, from, Method(method)) != nil {
			require.Equal(t, make([]byte, len(from)), to)
			return
		}
		require.Equal(t, from, to)
		c := byOpcode[uint16(Opcode.Get(to))]
		for bit := range 8 * len(to) {
			inTable := c.HasTable && bit >= 8*c.Size && uint64(bit/8-c.Size) < KeyEntrySize*KeyEntriesGiven.Get(to)
			require.True(t, at("", bit, 1).Get(to) == 0 || c.Allows(bit) || inTable, "bit %#x of %s", bit, c.Name)
		}
		Censor(slices.Clone(from), to, true)
	})
}

func BenchmarkRebuild(b *testing.B) {
	from, to := slices.Concat(byOpcode[InitToRTR].mask, make([]byte, 192)), make([]byte, 464)
	Opcode.Put(from, InitToRTR)
	for b.Loop() {
		if err := Rebuild(to, from, Modify); err != nil {
			b.Fatal(err)
		}
	}
}
