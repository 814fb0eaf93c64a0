package fakeverbs

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Host is a uverbs file of a simulated kernel, for any driver. Like Linux, it
// hands out the lowest free handle, and will not destroy an object that is in use.
// World.mu guards its state.
type Host struct {
	w        *World
	driverID uint32
	table    *abi.Table

	closed, hasContext bool
	objects            map[uint32]*object
	// freed holds the free handles below the highest one, in order.
	freed []uint32
	// serial makes queue pair numbers and ring offsets unique.
	serial uint64
}

type object struct {
	typ   abi.Object
	uses  []*object
	users int
	// These are the frames that the device can reach through the object.
	region, buffers []uint64
	writable        bool
	groups          map[string]bool
}

// Ioctl implements verbs.Host.Ioctl.
func (h *Host) Ioctl(message []byte, doorbell bool) error {
	c, err := h.parse(message, doorbell)
	if err != nil {
		h.w.mu.Lock()
		defer h.w.mu.Unlock()
		h.w.violateLocked("the host got %v", err)
		return unix.EINVAL
	}
	if err := h.w.step(HostCall, c); err != nil {
		return err
	}
	h.w.mu.Lock()
	err = h.runLocked(c)
	h.w.mu.Unlock()
	_ = h.w.step(HostDone, c)
	return err
}

// Close implements verbs.Host.Close. It destroys nothing, as if a mapping
// somewhere still held the file.
func (h *Host) Close() {
	h.w.mu.Lock()
	defer h.w.mu.Unlock()
	if h.closed {
		h.w.violateLocked("the host's file was closed twice")
	}
	h.closed = true
}

// Frames returns the frames that the device can reach through an object.
func (h *Host) Frames(handle uint64) []uint64 {
	h.w.mu.Lock()
	defer h.w.mu.Unlock()
	if o := h.objects[uint32(handle)]; o != nil {
		return slices.Concat(o.region, o.buffers)
	}
	return nil
}

// Remove destroys every object, as the removal of the device does.
func (h *Host) Remove() {
	h.w.mu.Lock()
	defer h.w.mu.Unlock()
	for handle := range h.objects {
		h.destroyLocked(handle)
	}
}

func (h *Host) runLocked(c *Call) error {
	if h.closed {
		h.w.violateLocked("the host got %v after its file was closed", c.Verb)
		return unix.EBADF
	}
	// These come first, so that no error hides a broken promise.
	buffers := h.checkAddressesLocked(c)
	if err := h.checkFDsLocked(c); err != nil {
		return err
	}
	if h.hasContext == (c.Verb.Op == abi.OpGetContext) {
		return unix.EINVAL
	}
	subject, uses, err := h.resolveLocked(c)
	if err != nil {
		return err
	}
	at := c.Verb.Locate(abi.ParamSubject)
	var created uint64
	switch {
	case at.Field == nil:
	case at.Field.Kind == abi.NewHandle:
		created, err = h.createLocked(c, &object{typ: at.Field.Object, uses: uses, buffers: buffers})
	case subject == nil:
	case at.Field.Kind == abi.ChangedHandle:
		err = h.changeLocked(c, subject, buffers)
	case subject.users > 0 || len(subject.groups) > 0:
		err = unix.EBUSY
	default:
		h.destroyLocked(uint32(c.get(at)))
	}
	if err == nil {
		h.hasContext = true
		h.respondLocked(c, created)
	}
	return err
}

// checkAddressesLocked returns the frames of a driver's buffers, each up to its guard page.
func (h *Host) checkAddressesLocked(c *Call) (frames []uint64) {
	for at := range c.inputs() {
		addr := c.get(at)
		if at.Field.Kind != abi.Address || addr == 0 || c.isNoAddress(at) {
			continue
		}
		if !isHostMemory(addr) {
			h.w.violateLocked("the host got %v, with %#x in %s, which is not the Sentry's", c.Verb, addr, at.Field.Name)
		}
		if at.Field.Param == abi.ParamStart {
			continue
		}
		for n, ok := frameAt(addr); ok; n, ok = frameAt(addr) {
			frames, addr = append(frames, n), addr+pageSize
		}
	}
	return frames
}

func (h *Host) checkFDsLocked(c *Call) (err error) {
	for at := range c.inputs() {
		if at.Field.Kind != abi.UsedFD {
			continue
		}
		number := int32(c.get(at))
		file := h.w.hostFDs[number]
		switch {
		case number < 0 && at.Field.Size == 4 && c.Verb.Command != nil:
			// In a command, this stands for no file.
		case number < 0 || number == math.MaxInt32:
			err = unix.EBADF
		case file == nil || file.borrows == 0 || file.kind != at.Field.FD:
			h.w.violateLocked("the host got %v, with fd %d, which the proxy has not borrowed for that", c.Verb, number)
			err = unix.EBADF
		case file.kind == abi.FDEvents && file.host != h:
			err = unix.EBADF
		}
	}
	return err
}

func (h *Host) resolveLocked(c *Call) (subject *object, uses []*object, err error) {
	first := true
	for at := range c.inputs() {
		kind := at.Field.Kind
		if kind != abi.UsedHandle && kind != abi.ChangedHandle && kind != abi.DestroyedHandle {
			continue
		}
		o, err := h.lookupLocked(c.get(at), at.Field.Object)
		// The table does not say when a command reads its further handles.
		needed := first || kind != abi.UsedHandle || c.Verb.Attrs[at.Attr].Form == abi.Reference
		first = false
		switch {
		case err != nil && needed:
			return nil, nil, err
		case err != nil:
		case kind == abi.UsedHandle:
			uses = append(uses, o)
		default:
			subject = o
		}
	}
	return subject, uses, nil
}

func (h *Host) lookupLocked(handle uint64, typ abi.Object) (*object, error) {
	o := h.objects[uint32(handle)]
	switch {
	case int64(handle) < 0:
		return nil, unix.EINVAL
	case o == nil || handle > math.MaxUint32:
		return nil, unix.ENOENT
	case o.typ != typ:
		return nil, unix.EINVAL
	}
	return o, nil
}

func (h *Host) createLocked(c *Call, o *object) (uint64, error) {
	switch hasStart, hasFD := c.hasParam(abi.ParamStart), c.hasParam(abi.ParamBufferFD); {
	case hasStart && hasFD && c.Verb.Op == abi.OpRegMR:
		return 0, unix.EINVAL
	case hasStart && !hasFD:
		region, err := h.regionLocked(c)
		if err != nil {
			return 0, err
		}
		o.region, o.writable = region, c.Param(abi.ParamAccess)&abi.AccessWritable != 0
	}
	h.countLocked(o.region, o.buffers, 1)
	for _, used := range o.uses {
		used.users++
	}
	handle := uint32(len(h.objects))
	if len(h.freed) > 0 {
		handle, h.freed = h.freed[0], h.freed[1:]
	}
	h.objects[handle] = o
	return uint64(handle), nil
}

// regionLocked returns the frames that the host would pin for a memory region.
func (h *Host) regionLocked(c *Call) (frames []uint64, err error) {
	start, length := c.Param(abi.ParamStart), c.Param(abi.ParamLength)
	if start == 0 {
		return nil, unix.EFAULT
	}
	if c.hasParam(abi.ParamIOVA) && (start-c.Param(abi.ParamIOVA))%pageSize != 0 {
		h.w.violateLocked("the host got %v, whose mirror has another page offset than its iova", c.Verb)
	}
	for at := start - start%pageSize; at < start+length; at += pageSize {
		n, ok := frameAt(at)
		if !ok {
			h.w.violateLocked("the host got %v, which reaches outside the sandbox's memory", c.Verb)
			return nil, unix.EFAULT
		}
		frames = append(frames, n)
	}
	return frames, nil
}

func (h *Host) changeLocked(c *Call, o *object, buffers []uint64) error {
	switch op := c.Verb.Op; {
	case op == abi.OpAttachMulticast || op == abi.OpDetachMulticast:
		const reserved = 22
		return o.joinOrLeave(string(c.Data(abi.AttrCoreIn)[:reserved]), op == abi.OpAttachMulticast)
	case op == abi.OpReregMR && c.Param(abi.ParamFlags)&abi.ReregTranslation != 0:
		region, err := h.regionLocked(c)
		if err != nil {
			return err
		}
		h.countLocked(region, nil, 1)
		h.countLocked(o.region, nil, -1)
		o.region, o.writable = region, c.Param(abi.ParamAccess)&abi.AccessWritable != 0
	case op == abi.OpReregMR:
		if !c.keepsAccess() && c.Param(abi.ParamAccess)&abi.AccessWritable != 0 && !o.writable && len(o.region) > 0 {
			h.w.violateLocked("the device may now write to pages that were pinned for reading")
		}
	case len(buffers) > 0:
		// Which buffers a resized queue keeps is the driver's affair.
		h.countLocked(nil, buffers, 1)
		h.countLocked(nil, slices.Concat(buffers, o.buffers), -1)
		o.buffers = nil
	}
	return nil
}

func (o *object) joinOrLeave(group string, join bool) error {
	switch {
	case join && o.groups == nil:
		o.groups = map[string]bool{group: true}
	case join:
		o.groups[group] = true
	case !o.groups[group]:
		return unix.EINVAL
	default:
		delete(o.groups, group)
	}
	return nil
}

func (h *Host) destroyLocked(handle uint32) {
	o := h.objects[handle]
	for _, used := range o.uses {
		used.users--
	}
	h.countLocked(o.region, o.buffers, -1)
	delete(h.objects, handle)
	i, _ := slices.BinarySearch(h.freed, handle)
	h.freed = slices.Insert(h.freed, i, handle)
}

// countLocked takes or drops the host's references to frames.
func (h *Host) countLocked(region, buffers []uint64, delta int) {
	for i, n := range slices.Concat(region, buffers) {
		f := &h.w.store.frames[n]
		if i < len(region) {
			f.regions += delta
		} else {
			f.buffers += delta
		}
		if delta > 0 && f.lacksPins() {
			h.w.violateLocked("the host got frame %d, which the proxy has not pinned for it", n)
		}
	}
}

// FD implements verbs.Host.FD. No shadow serves the fakes.
func (*Host) FD() int { return -1 }
