package topology

import (
	"maps"
	"slices"
	"sync"
)

// Views holds the view of each container in a sandbox that has one. The zero
// value is ready for use.
type Views struct {
	mu sync.RWMutex

	// byID maps a container's ID to its entry. Guarded by mu.
	byID map[string]namedView
}

type namedView struct {
	name string
	view *View
}

// Add makes v the view of a container, and closes any that it had. name is the
// container's name, which unlike its ID outlives a checkpoint.
func (vs *Views) Add(containerID, name string, v *View) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if old := vs.byID[containerID].view; old != nil && old != v {
		old.Close()
	}
	if vs.byID == nil {
		vs.byID = make(map[string]namedView)
	}
	vs.byID[containerID] = namedView{name, v}
}

// Remove closes and forgets the view of a container, if it has one.
func (vs *Views) Remove(containerID string) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v := vs.byID[containerID].view; v != nil {
		v.Close()
		delete(vs.byID, containerID)
	}
}

// Get returns the view of a container, or nil.
func (vs *Views) Get(containerID string) *View {
	vs.mu.RLock()
	defer vs.mu.RUnlock()
	return vs.byID[containerID].view
}

// Name returns the name of a container that has a view.
func (vs *Views) Name(containerID string) string {
	vs.mu.RLock()
	defer vs.mu.RUnlock()
	return vs.byID[containerID].name
}

// ID returns the ID of the container called name, or "" unless there is exactly
// one such with a view.
func (vs *Views) ID(name string) string {
	vs.mu.RLock()
	defer vs.mu.RUnlock()
	var found string
	for id, entry := range vs.byID {
		if entry.name != name {
			continue
		}
		if found != "" {
			return ""
		}
		found = id
	}
	return found
}

// Holds reports whether a descriptor is of a device's directory in some view.
func (vs *Views) Holds(fd int) (found bool) {
	vs.mu.RLock()
	defer vs.mu.RUnlock()
	for _, entry := range vs.byID {
		entry.view.mu.RLock()
		found = found || slices.Contains(slices.Collect(maps.Values(entry.view.dirs)), fd)
		entry.view.mu.RUnlock()
	}
	return found
}
