package driver

import "github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"

// Method describes a method of a driver's own. Each attribute's name gets attrPrefix.
func Method(object abi.Object, id uint16, name, attrPrefix string, attrs ...abi.Attr) abi.Verb {
	for i := range attrs {
		attrs[i].Name = attrPrefix + attrs[i].Name
	}
	return abi.Verb{Name: name, Op: abi.OpDriver, Object: object, Method: id, Attrs: attrs}
}

// Destructor describes the method that destroys an object of a driver's own.
func Destructor(object abi.Object, id uint16, name, handle string) abi.Verb {
	return Method(object, id, name, "", abi.HandleRef(abi.DriverNamespace, handle, abi.DestroyedHandle, object))
}

// Is reports whether a call is the given method of a driver's own.
func Is(c Call, object abi.Object, method uint16) bool {
	v := c.Verb()
	return v.Op == abi.OpDriver && v.Object == object && v.Method == method
}

var wholeValue = abi.U64("")

// Sent returns an attribute that is one value, as the sandbox sent it.
func Sent(c Call, attr uint16) uint64 { return wholeValue.Get(c.Input(attr)) }

// Answered returns an attribute that is one value, as the host has it.
func Answered(c Call, attr uint16) uint64 { return wholeValue.Get(c.Host(attr)) }
