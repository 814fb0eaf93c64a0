package gpu

import "gvisor.dev/gvisor/pkg/abi/nvgpu"

// uvmEffectOf is effectOf for the requests on a UVM file, which is the effect's own.
func uvmEffectOf(r Request) *effect {
	switch p := r.Params.(type) {
	case *nvgpu.UVM_INITIALIZE_PARAMS:
		return &effect{commit: func(s scope) { s.own.payer = s.call.payer }}
	case *nvgpu.UVM_MM_INITIALIZE_PARAMS:
		return &effect{commit: func(s scope) { s.link(s.own, p.UvmFD) }}
	case *nvgpu.UVM_TOOLS_INIT_EVENT_TRACKER_PARAMS:
		return &effect{commit: func(s scope) {
			buffers := s.take()
			s.merge(s.own.keeps, buffers)
			s.drop(buffers)
			s.link(s.own, int32(p.UvmFD))
		}}
	case *nvgpu.UVM_CREATE_EXTERNAL_RANGE_PARAMS:
		return &effect{commit: func(s scope) { s.addRange(s.own, p.Base, p.Length) }}
	case *nvgpu.UVM_ALLOC_SEMAPHORE_POOL_PARAMS:
		return allocPool(p.Base, p.Length)
	case *nvgpu.UVM_ALLOC_SEMAPHORE_POOL_PARAMS_V550:
		return allocPool(p.Base, p.Length)
	case *nvgpu.UVM_MAP_EXTERNAL_ALLOCATION_PARAMS:
		return mapExternal(rangeAt(p.Base, p.Length), p.PerGPUAttributes[:], p.GPUAttributesCount, p.HClient, p.HMemory)
	case *nvgpu.UVM_MAP_EXTERNAL_ALLOCATION_PARAMS_V550:
		return mapExternal(rangeAt(p.Base, p.Length), p.PerGPUAttributes[:], p.GPUAttributesCount, p.HClient, p.HMemory)
	case *nvgpu.UVM_UNMAP_EXTERNAL_PARAMS:
		return unmapExternal(rangeAt(p.Base, p.Length), p.GPUUUID)
	case *nvgpu.UVM_MAP_EXTERNAL_SPARSE_PARAMS:
		return unmapExternal(rangeAt(p.Base, p.Length), p.GPUUUID)
	case *nvgpu.UVM_FREE_PARAMS:
		return &effect{frees: true, commit: func(s scope) { s.freeRange(s.own, p.Base) }}
	case *nvgpu.UVM_FREE_PARAMS_V590:
		return &effect{frees: true, commit: func(s scope) { s.freeRange(s.own, p.Base) }}
	case *nvgpu.UVM_REGISTER_CHANNEL_PARAMS:
		return &effect{reads: []uint32{p.HClient.Val}, commit: func(s scope) {
			key := [2]uint32{p.HClient.Val, p.HChannel.Val}
			s.own.channels[key] = append(s.own.channels[key], s.share(s.clients[key[0]].keeps(key[1])))
		}}
	case *nvgpu.UVM_UNREGISTER_CHANNEL_PARAMS:
		return unregisterChannel(p.HClient, p.HChannel)
	case *nvgpu.UVM_UNREGISTER_CHANNEL_PARAMS_V590:
		return unregisterChannel(p.HClient, p.HChannel)
	}
	return nil
}

func (t *Tracker) addRange(f *file, base, length uint64) {
	t.freeRange(f, base)
	f.ranges[base] = length
	t.records++
}

func (t *Tracker) freeRange(f *file, base uint64) {
	length, known := f.ranges[base]
	if !known {
		return
	}
	delete(f.ranges, base)
	t.records--
	for _, s := range f.mapped {
		t.cut(s, rangeAt(base, length))
	}
}

func (f *file) mappedBy(gpu nvgpu.NvUUID) *spans {
	if f.mapped[gpu] == nil {
		f.mapped[gpu] = new(spans)
	}
	return f.mapped[gpu]
}

// allocPool charges a pool of semaphores, which lies in the host's memory. No GPU has the zero UUID.
func allocPool(base, length uint64) *effect {
	return &effect{allocates: systemSize(length, 0, 0), commit: func(s scope) {
		s.addRange(s.own, base, length)
		s.put(s.own.mappedBy(nvgpu.NvUUID{}), span{Range: rangeAt(base, length), keeps: s.take()})
	}}
}

// mapExternal duplicates a handle for each GPU, in the place of what that had in the range.
func mapExternal(r Range, gpus []nvgpu.UvmGpuMappingAttributes, count uint64, root, handle uint32) *effect {
	return &effect{reads: []uint32{root}, commit: func(s scope) {
		for _, gpu := range gpus[:min(count, uint64(len(gpus)))] {
			s.put(s.own.mappedBy(gpu.GPUUUID), span{Range: r, keeps: s.share(s.clients[root].keeps(handle))})
		}
	}}
}

// unmapExternal is not exempt from the cap on records, since it may split one in two.
func unmapExternal(r Range, gpu nvgpu.NvUUID) *effect {
	return &effect{commit: func(s scope) { s.cut(s.own.mappedBy(gpu), r) }}
}

// unregisterChannel cannot tell apart channels that had the same handle in turn, so the next of
// them keeps the memory of the one that goes.
func unregisterChannel(root, channel nvgpu.Handle) *effect {
	return &effect{frees: true, commit: func(s scope) {
		key := [2]uint32{root.Val, channel.Val}
		registered := s.own.channels[key]
		if len(registered) == 0 {
			return
		}
		if delete(s.own.channels, key); len(registered) > 1 {
			s.merge(registered[1], registered[0])
			s.own.channels[key] = registered[1:]
		}
		s.drop(registered[0])
	}}
}
