package gpu

import (
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/abi/nvgpu"
	"gvisor.dev/gvisor/pkg/hostarch"
)

// effectOf returns nil for a request that neither takes host memory nor refers to it for
// longer than the memory's own handle lives.
func effectOf(r Request) *effect {
	switch p := r.Params.(type) {
	case *nvgpu.NVOS64_PARAMETERS:
		return allocObject(r, p)
	case *nvgpu.IoctlNVOS02ParametersWithFD:
		return allocMemory(p)
	case *nvgpu.NVOS32_PARAMETERS:
		return allocFromHeap(p)
	case *nvgpu.NVOS39_PARAMETERS:
		return allocContextDMA(p)
	case *nvgpu.NVOS55_PARAMETERS:
		return duplicate(p)
	case *nvgpu.NVOS00_PARAMETERS:
		return &effect{changes: []uint32{p.HRoot.Val}, frees: true, commit: func(s scope) { s.free(s.clients[p.HRoot.Val], p.HObjectOld.Val) }}
	case *nvgpu.NVOS54_PARAMETERS:
		return control(p, r.Inner)
	case *nvgpu.IoctlNVOS33ParametersWithFD:
		return &effect{file: &p.FD, reads: []uint32{p.Params.HClient.Val}, commit: func(s scope) {
			s.show(s.clients[p.Params.HClient.Val].keeps(p.Params.HMemory.Val))
		}}
	case *nvgpu.IoctlRegisterFD:
		return &effect{file: &r.HostFD, commit: func(s scope) { s.link(s.own, p.CtlFD) }}
	case *nvgpu.IoctlExportToDMABufFD:
		return exportDMABuf(&p.FD, p.HClient, p.Handles[:], p.NumObjects)
	case *nvgpu.IoctlExportToDMABufFD_V570:
		return exportDMABuf(&p.FD, p.HClient, p.Handles[:], p.NumObjects)
	case *nvgpu.IoctlExportToDMABufFD_V580:
		return exportDMABuf(&p.FD, p.HClient, p.Handles[:], p.NumObjects)
	}
	e := uvmEffectOf(r)
	if e != nil {
		e.file = &r.HostFD
	}
	return e
}

// show has the scope's file keep what a mapping of it would show.
func (s scope) show(b *bundle) {
	s.merge(s.own.keeps, b)
	s.own.showsHostMemory = len(s.own.keeps.memory) > 0
}

// keepNamed has a bundle keep each of a client's objects whose handle is among some words. It
// spares a list of every class's and every control's members, and errs only by keeping too much.
func (s scope) keepNamed(b *bundle, c *client, words []byte) {
	for ; len(words) >= 4; words = words[4:] {
		s.merge(b, c.keeps(hostarch.ByteOrder.Uint32(words)))
	}
}

func allocObject(r Request, p *nvgpu.NVOS64_PARAMETERS) *effect {
	if p.HClass.IsRootClient() {
		return &effect{file: &r.HostFD, commit: func(s scope) { s.addClient(p.HObjectNew.Val, s.own) }}
	}
	e, named := &effect{changes: []uint32{p.HRoot.Val}}, r.Inner
	switch p.HClass {
	case nvgpu.NV01_MEMORY_SYSTEM, nvgpu.NV01_MEMORY_DEVICELESS:
		named = nil
		if want := new(nvgpu.NV_MEMORY_ALLOCATION_PARAMS); len(r.Inner) >= want.SizeBytes() {
			want.UnmarshalBytes(r.Inner)
			if e.allocates = systemSize(want.Size, want.Attr, want.Attr2); p.HClass == nvgpu.NV01_MEMORY_DEVICELESS {
				e.allocates = contiguousSize(want.Size)
			}
		}
	case nvgpu.NV01_MEMORY_LOCAL_USER, nvgpu.NV_MEMORY_EXTENDED_USER, nvgpu.NV01_MEMORY_VIRTUAL, nvgpu.NV50_MEMORY_VIRTUAL,
		nvgpu.NV01_DEVICE_0, nvgpu.NV20_SUBDEVICE_0:
		// Their sizes must not pass for handles.
		named = nil
	}
	root := p.HRoot.Val
	e.commit = func(s scope) {
		keeps := s.take()
		s.keepNamed(keeps, s.clients[root], named)
		s.addObject(s.clients[root], p.HObjectParent.Val, p.HObjectNew.Val, keeps)
	}
	return e
}

// allocMemory serves NV_ESC_RM_ALLOC_MEMORY, which may also set a file up for mapping.
func allocMemory(withFD *nvgpu.IoctlNVOS02ParametersWithFD) *effect {
	const physicalityShift, physicalityMask, contiguous = 4, 0xf, 0
	p := &withFD.Params
	e := &effect{changes: []uint32{p.HRoot.Val}}
	if p.HClass == nvgpu.NV01_MEMORY_SYSTEM {
		size := max(p.Limit, p.Limit+1)
		if e.allocates = systemSize(size, 0, 0); p.Flags>>physicalityShift&physicalityMask == contiguous {
			e.allocates = contiguousSize(e.allocates)
		}
		if p.Flags>>nvgpu.NVOS02_FLAGS_ALLOC_SHIFT&nvgpu.NVOS02_FLAGS_ALLOC_MASK != nvgpu.NVOS02_FLAGS_ALLOC_NONE &&
			p.Flags>>nvgpu.NVOS02_FLAGS_MAPPING_SHIFT&nvgpu.NVOS02_FLAGS_MAPPING_MASK != nvgpu.NVOS02_FLAGS_MAPPING_NO_MAP {
			e.file = &withFD.FD
		}
	}
	e.commit = func(s scope) {
		keeps := s.take()
		if s.addObject(s.clients[p.HRoot.Val], p.HObjectParent.Val, p.HObjectNew.Val, keeps); s.own != nil {
			s.show(keeps)
		}
	}
	return e
}

// allocFromHeap serves the two functions of NV_ESC_RM_VID_HEAP_CONTROL that nvproxy allows.
func allocFromHeap(p *nvgpu.NVOS32_PARAMETERS) *effect {
	sizedData := func() (data nvgpu.NVOS32AllocSize) {
		_, _ = binary.Decode(p.Data[:], hostarch.ByteOrder, &data) // The union is larger.
		return data
	}
	e := &effect{changes: []uint32{p.HRoot.Val}}
	if sized := sizedData(); p.Function == nvgpu.NVOS32_FUNCTION_ALLOC_SIZE && sized.Flags&nvgpu.NVOS32_ALLOC_FLAGS_VIRTUAL == 0 &&
		sized.Attr2>>nvgpu.NVOS32_ATTR2_USE_EGM_SHIFT&nvgpu.NVOS32_ATTR2_USE_EGM_MASK == nvgpu.NVOS32_ATTR2_USE_EGM_FALSE &&
		sized.Attr>>nvgpu.NVOS32_ATTR_LOCATION_SHIFT&nvgpu.NVOS32_ATTR_LOCATION_MASK != nvgpu.NVOS32_ATTR_LOCATION_VIDMEM {
		e.allocates = systemSize(sized.Size, sized.Attr, sized.Attr2)
	}
	e.commit = func(s scope) {
		// The driver may have chosen the handle.
		handle := sizedData().HMemory.Val
		if p.Function == nvgpu.NVOS32_FUNCTION_ALLOC_OS_DESCRIPTOR {
			handle = hostarch.ByteOrder.Uint32(p.Data[:])
		}
		s.addObject(s.clients[p.HRoot.Val], p.HObjectParent.Val, handle, s.take())
	}
	return e
}

func allocContextDMA(p *nvgpu.NVOS39_PARAMETERS) *effect {
	return &effect{changes: []uint32{p.HObjectParent.Val}, commit: func(s scope) {
		c := s.clients[p.HObjectParent.Val]
		// The driver frees it with its memory.
		s.addObject(c, p.HMemory.Val, p.HObjectNew.Val, s.share(c.keeps(p.HMemory.Val)))
	}}
}

func duplicate(p *nvgpu.NVOS55_PARAMETERS) *effect {
	return &effect{changes: []uint32{p.HClient.Val}, reads: []uint32{p.HClientSrc.Val}, commit: func(s scope) {
		s.addObject(s.clients[p.HClient.Val], p.HParent.Val, p.HObject.Val, s.share(s.clients[p.HClientSrc.Val].keeps(p.HObjectSrc.Val)))
	}}
}

// exportDMABuf makes a dma-buf, or adds to one. fd is the host's once it has answered.
func exportDMABuf(fd *int32, root nvgpu.Handle, handles []nvgpu.Handle, count uint32) *effect {
	return &effect{reads: []uint32{root.Val}, commit: func(s scope) {
		for _, handle := range handles[:min(int(count), len(handles))] {
			s.merge(s.file(*fd).keeps, s.clients[root.Val].keeps(handle.Val))
		}
	}}
}
