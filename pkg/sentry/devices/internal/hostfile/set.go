package hostfile

import (
	"maps"
	"slices"
	"sync"
)

// Set holds open files, without references. It is safe for concurrent use.
type Set[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{} // guarded by mu
}

// Add enters a file.
func (s *Set[T]) Add(file T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = make(map[T]struct{})
	}
	s.members[file] = struct{}{}
}

// Remove takes a file out, if it is there.
func (s *Set[T]) Remove(file T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, file)
}

// All returns the files that are there now.
func (s *Set[T]) All() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.members))
}
