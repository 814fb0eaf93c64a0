package abi

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A field that the table takes for a plain value reaches the host unchanged.
func TestNoReferenceIsAValue(t *testing.T) {
	for op := range NumOps {
		c := Lookup(op)
		assert.Equal(t, op, c.Op)
		for _, f := range c.Fields {
			if slices.Contains([]string{"response", "optval", "fd", "id", "uid"}, f.Name) {
				assert.NotEqual(t, Value, f.Kind, "%s.%s", c.Name, f.Name)
			}
		}
	}
	assert.Nil(t, Lookup(NumOps))
}

func TestAddressThatDoesNotFitHasNoPort(t *testing.T) {
	a := Sockaddr(slices.Repeat([]byte{0xff}, sockaddrIn6Size))
	ByteOrder.PutUint16(a, FamilyIB)
	assert.Len(t, a.Trim(), familySize)
	assert.Zero(t, a.Port())
}
