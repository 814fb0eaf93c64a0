package firmware

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

var byOpcode = func() map[uint16]*Command {
	index := make(map[uint16]*Command)
	for i := range Commands {
		c := &Commands[i]
		c.mask, index[c.Opcode] = maskOf(c.Size, append(c.Fields, Opcode)), c
	}
	return index
}()

// Refuse returns the refusal of something that the filter does not know.
func Refuse(format string, args ...any) *refusal.Error {
	return refusal.Unsupported(format, args...).Advising("it needs --rdmaproxy-devx=full")
}

// Rebuild writes the known members of a command into to, which is zeroed and as long. It refuses a
// command that has anything else, and then writes nothing.
func Rebuild(to, from []byte, method Method) error {
	opcode := uint16(Opcode.Get(from))
	c := byOpcode[opcode]
	if c == nil || c.Method != method {
		return Refuse("the firmware command %s is not allowed here", cmp.Or(refusedNames[opcode], fmt.Sprintf("%#x", opcode)))
	}
	if len(from) < c.Size {
		return refusal.Invalid("%s has %d bytes, and needs %d", c.Name, len(from), c.Size)
	}
	known := c.Size
	if c.HasTable {
		known += min(int(KeyEntriesGiven.Get(from))*KeyEntrySize, len(from)-c.Size)
	}
	for i, mask := range c.mask {
		if from[i]&^mask != 0 {
			return c.refuseBit(i, from[i])
		}
	}
	if i := slices.IndexFunc(from[known:], func(b byte) bool { return b != 0 }); i >= 0 {
		return c.refuseBit(known+i, from[known+i])
	}
	if opcode == QueryCapabilities && pages[OpMod.Get(from)>>1] == nil {
		return Refuse("QUERY_HCA_CAP may not ask for the page %#x", OpMod.Get(from)>>1)
	}
	copy(to, from[:known])
	return nil
}

// refuseBit names the first bit of a byte that is set and not allowed.
func (c *Command) refuseBit(index int, sent byte) error {
	bit, names := 8*index, slices.Concat(c.Fields, dangerous[0])
	for sent&(0x80>>(bit%8)) == 0 || c.Allows(bit) {
		bit++
	}
	if c.Opcode>>8 == CreateQP>>8 {
		names = append(names, dangerous[qpc]...)
	}
	for _, f := range names {
		if f.Offset <= bit && bit < f.Offset+f.Width {
			return Refuse("%s may not set this value of %s (bit %#x)", c.Name, f.Name, bit)
		}
	}
	return Refuse("%s may not set the bit %#x", c.Name, bit)
}

// Allows reports whether a command may set a bit.
func (c *Command) Allows(bit int) bool { return bit < 8*c.Size && c.mask[bit/8]&(0x80>>(bit%8)) != 0 }
