package gpu

import "sync"

// client is a root object of the driver's resource manager, with all below it.
type client struct {
	handle uint32
	// turn is held across a host call that names the client's handles, and for writing if the
	// call changes them. So the records say what the host saw.
	turn sync.RWMutex

	dead    bool
	owner   *file
	objects map[uint32]*object
}

type object struct {
	handle   uint32
	parent   *object
	children map[*object]struct{}
	keeps    *bundle
}

func (t *Tracker) addClient(handle uint32, owner *file) {
	c := &client{handle: handle, owner: owner, objects: make(map[uint32]*object)}
	t.clients[handle], owner.clients[c] = c, struct{}{}
	t.addObject(c, 0, handle, t.newBundle())
}

// addObject takes over the reference to keeps.
func (t *Tracker) addObject(c *client, parent, handle uint32, keeps *bundle) {
	// The driver also frees objects that depend on a freed one. A handle's reuse shows that.
	t.free(c, handle)
	o := &object{handle: handle, parent: c.objects[parent], keeps: keeps}
	if o.parent == nil {
		o.parent = c.objects[c.handle]
	}
	if o.parent != nil {
		if o.parent.children == nil {
			o.parent.children = make(map[*object]struct{})
		}
		o.parent.children[o] = struct{}{}
	}
	c.objects[handle] = o
}

// free ends an object, if there is one, and all below it.
func (t *Tracker) free(c *client, handle uint32) {
	top := c.objects[handle]
	if top == nil {
		return
	}
	if top.parent != nil {
		delete(top.parent.children, top)
	}
	for left := []*object{top}; len(left) > 0; {
		o := left[len(left)-1]
		left = left[:len(left)-1]
		for child := range o.children {
			left = append(left, child)
		}
		delete(c.objects, o.handle)
		t.drop(o.keeps)
	}
	if handle == c.handle {
		c.dead = true
		delete(c.owner.clients, c)
		if t.clients[handle] == c {
			delete(t.clients, handle)
		}
	}
}

// keeps returns nil for an unknown handle.
func (c *client) keeps(handle uint32) *bundle {
	if o := c.objects[handle]; o != nil {
		return o.keeps
	}
	return nil
}
