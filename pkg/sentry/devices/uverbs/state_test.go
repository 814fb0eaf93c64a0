package uverbs

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

func TestEachFieldIsSavedOrKnownToBeDropped(t *testing.T) {
	device, event, m, id, b := new(deviceFD), new(eventFD), new(mapping), new(identity), new(blank)
	assert.Empty(t, dropped(id, id.saved()))
	assert.Equal(t, []string{"file"}, dropped(b, b.saved()))
	assert.Equal(t, []string{"host", "pid", "mapMu", "revoked", "mappings", "revocation"}, dropped(device, device.saved()))
	assert.Equal(t, []string{"origin", "hostFD", "closed", "mu", "users"}, dropped(event, event.saved()))
	assert.Equal(t, []string{"fd", "permit", "backingFD", "backing", "prot", "spacesMu", "spaces", "mu", "spent", "memory", "lent", "overdue"}, dropped(m, m.saved()))
}

// dropped names the fields of a struct that take space, and of which nothing is saved.
func dropped(pointer any, saved hostfile.Fields) (names []string) {
	for field := range reflect.TypeOf(pointer).Elem().Fields() {
		if field.Type.Size() > 0 && !slices.Contains(saved.Names(), field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}
