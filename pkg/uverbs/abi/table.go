package abi

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxAttrs is the most attributes that a verb may have.
const MaxAttrs = 32

// Verb describes one method or write command. A command is described as the
// attributes that INVOKE_WRITE carries it in, so that one request path serves
// every encoding.
type Verb struct {
	// Name is the method's or command's id in the kernel's headers.
	Name   string
	Op     Op
	Object Object
	Method uint16
	Attrs  []Attr
	// Command is nil for a method.
	Command *Command
	// Refusal, if set, says why the verb never reaches the host.
	Refusal string
	// RefusalErrno is the answer then, if not EOPNOTSUPP.
	RefusalErrno unix.Errno
	// Probe says that libraries try the refused verb unasked, and go on without it.
	Probe bool

	// The rest is filled in by NewTable.

	params [numParams]Location
	// Guarded lists the fields that cannot simply be passed on.
	Guarded []Location
	// MinDriverIn and MinDriverOut are the least that the driver's buffers may hold.
	MinDriverIn, MinDriverOut int
}

// Command holds what only a write command has.
type Command struct {
	// Number includes CommandExtended.
	Number uint32
	// MinRequest and MinResponse are the shortest buffers that the host is given.
	// In a plain write they also mark where the driver's data starts.
	MinRequest, MinResponse int
	// HasDriverData says that a plain write carries driver data.
	HasDriverData bool
	// HasTail says that an array of any length follows the request's struct.
	HasTail bool
}

// Extended reports whether the command has the extended header.
func (c *Command) Extended() bool { return c.Number&CommandExtended != 0 }

// Location is a field within the attribute Attrs[Attr].
type Location struct {
	Attr  int
	Field *Field
}

// Locate finds a param. Its Field is nil if the verb has none.
func (v *Verb) Locate(p Param) Location { return v.params[p] }

// Index returns the place of an attribute in Attrs, or -1.
func (v *Verb) Index(id uint16) int {
	for i := range v.Attrs {
		if v.Attrs[i].ID == id {
			return i
		}
	}
	return -1
}

// String returns the name without the prefix that all of its kind share.
func (v *Verb) String() string {
	name := strings.TrimPrefix(v.Name, "UVERBS_METHOD_")
	name = strings.TrimPrefix(name, "IB_USER_VERBS_")
	return strings.Replace(name, "CMD_", "", 1)
}

// Data describes the private structs that a driver adds to an op. Input beyond
// In must be zero, and so must all input to an op that has no Data.
type Data struct {
	In, Out *Struct
	// MaxIn lets a longer input through, where In ends in an array or has another
	// struct in its place for some requests. The driver's rules must check the rest.
	MaxIn int
	// MinIn and MinOut are the shortest buffers that the driver is safe with.
	// Shorter ones fail with EINVAL.
	MinIn, MinOut int
}

// Extension is what a driver adds to the core table.
type Extension struct {
	// Data holds the private structs of core ops.
	Data map[Op]Data
	// Attrs holds the driver's attributes of core methods.
	Attrs map[Op][]Attr
	// Methods are the driver's own. Their Op is OpDriver.
	Methods []Verb
}

// Table holds every verb that one driver's devices know.
type Table struct {
	verbs      []*Verb
	methods    map[[2]uint16]*Verb
	commands   [2][CommandMask + 1]*Verb
	destructor map[Object]*Verb
}

// NewTable joins the core verbs with a driver's. It panics if they contradict
// each other.
func NewTable(ext Extension) *Table {
	t := &Table{methods: make(map[[2]uint16]*Verb), destructor: make(map[Object]*Verb)}
	for _, v := range slices.Concat(commands(), methods(), ext.Methods) {
		v.extend(ext)
		v.index()
		t.add(&v)
	}
	return t
}

func (t *Table) add(v *Verb) {
	t.verbs = append(t.verbs, v)
	if v.Command != nil {
		t.commands[v.Command.Number>>31][v.Command.Number&CommandMask] = v
		return
	}
	if t.Method(v.Object, v.Method) != nil {
		panic(fmt.Sprintf("%s reuses a method id", v.Name))
	}
	t.methods[[2]uint16{uint16(v.Object), v.Method}] = v
	if f := v.Locate(ParamSubject).Field; f != nil && f.Kind == DestroyedHandle {
		t.destructor[f.Object] = v
	}
}

func (v *Verb) extend(ext Extension) {
	v.Attrs = slices.Clone(v.Attrs)
	if v.Command == nil {
		// The driver's input stays last: some drivers read past the end of an
		// inline one, and must find no other attribute there.
		at := len(v.Attrs)
		if i := v.Index(AttrDriverOut); i >= 0 && v.hasDriverData() {
			at = i
		}
		v.Attrs = slices.Insert(v.Attrs, at, ext.Attrs[v.Op]...)
	}
	data, ok := ext.Data[v.Op]
	if !ok || !v.hasDriverData() {
		return
	}
	v.MinDriverIn, v.MinDriverOut = data.MinIn, data.MinOut
	if data.In != nil {
		in := &v.Attrs[v.Index(AttrDriverIn)]
		in.Max, in.Layout, in.Fields = max(data.In.Size, data.MaxIn), data.In, data.In.Fields
	}
	if data.Out != nil {
		out := &v.Attrs[v.Index(AttrDriverOut)]
		out.Layout, out.Fields = data.Out, data.Out.Fields
	}
}

// hasDriverData goes by name, since a method without driver data may use the
// same ids for attributes of its own.
func (v *Verb) hasDriverData() bool {
	return len(v.Attrs) > 0 && v.Attrs[len(v.Attrs)-1].Name == "UVERBS_ATTR_UHW_IN"
}

func (v *Verb) index() {
	if len(v.Attrs) > MaxAttrs {
		panic(fmt.Sprintf("%s has too many attributes", v.Name))
	}
	for i, a := range v.Attrs {
		if v.Index(a.ID) != i {
			panic(fmt.Sprintf("%s has two attributes with the id of %s", v.Name, a.Name))
		}
		for j := range a.Fields {
			at := Location{Attr: i, Field: &a.Fields[j]}
			if p := at.Field.Param; p != 0 {
				if v.params[p].Field != nil {
					panic(fmt.Sprintf("%s has param %d twice", v.Name, p))
				}
				v.params[p] = at
			}
			if k := at.Field.Kind; (k != Plain && k != Secret && k != UsedHandle) || at.Field.MaskErrno != 0 {
				v.Guarded = append(v.Guarded, at)
			}
		}
	}
}

// Verbs returns every verb: commands first, then methods.
func (t *Table) Verbs() []*Verb { return t.verbs }

// Method returns a method, or nil.
func (t *Table) Method(object Object, method uint16) *Verb {
	return t.methods[[2]uint16{uint16(object), method}]
}

// Command returns a write command, or the error that Linux gives for its number.
func (t *Table) Command(number uint64) (*Verb, error) {
	if number&^(CommandExtended|CommandMask) != 0 {
		return nil, unix.EINVAL
	}
	if v := t.commands[number>>31][number&CommandMask]; v != nil {
		return v, nil
	}
	return nil, unix.EOPNOTSUPP
}

// Destructor returns the method that destroys objects of a type, or nil.
func (t *Table) Destructor(object Object) *Verb { return t.destructor[object] }
