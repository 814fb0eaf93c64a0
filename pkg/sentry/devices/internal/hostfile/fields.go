package hostfile

import "gvisor.dev/gvisor/pkg/state"

// Fields lists what a checkpoint holds of a struct, as pointers by name. gVisor's
// generator of the state methods is not part of its Go module.
type Fields []Field

// Field is one of Fields.
type Field struct {
	Name    string
	Pointer any
}

// Names serves state.Type.StateFields.
func (fields Fields) Names() (names []string) {
	for _, f := range fields {
		names = append(names, f.Name)
	}
	return names
}

// Save serves state.SaverLoader.StateSave.
func (fields Fields) Save(s state.Sink) {
	for i, f := range fields {
		s.Save(i, f.Pointer)
	}
}

// Load serves state.SaverLoader.StateLoad.
func (fields Fields) Load(s state.Source) {
	for i, f := range fields {
		s.Load(i, f.Pointer)
	}
}
