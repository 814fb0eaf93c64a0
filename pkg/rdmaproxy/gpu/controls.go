package gpu

import (
	"gvisor.dev/gvisor/pkg/abi/nvgpu"
	"gvisor.dev/gvisor/pkg/hostarch"
)

// control serves NV_ESC_RM_CONTROL. nvproxy has checked the size of the exports and imports.
func control(p *nvgpu.NVOS54_PARAMETERS, inner []byte) *effect {
	root := p.HClient.Val
	switch p.Cmd {
	case nvgpu.NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD:
		const emptyFD = 1 << 0
		var q nvgpu.NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS
		if q.UnmarshalBytes(inner); q.Flags&emptyFD != 0 {
			return nil
		}
		_, handle := exportedObject(q.Object)
		return export(root, q.FD, 0, []nvgpu.Handle{handle})
	case nvgpu.NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD:
		var q nvgpu.NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS
		q.UnmarshalBytes(inner)
		return export(root, q.FD, q.Index, q.Objects[:min(int(q.NumObjects), len(q.Objects))])
	case nvgpu.NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD:
		var q nvgpu.NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS
		q.UnmarshalBytes(inner)
		return &effect{file: &q.FD, changes: []uint32{root}, commit: func(s scope) {
			q.UnmarshalBytes(inner)
			parent, handle := exportedObject(q.Object)
			s.importObjects(root, parent, 0, []nvgpu.Handle{handle})
		}}
	case nvgpu.NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD:
		var q nvgpu.NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS
		q.UnmarshalBytes(inner)
		return &effect{file: &q.FD, changes: []uint32{root}, commit: func(s scope) {
			q.UnmarshalBytes(inner)
			s.importObjects(root, q.HParent, q.Index, q.Objects[:min(int(q.NumObjects), len(q.Objects))])
		}}
	}
	switch class := p.Cmd >> 16; class {
	case nvgpu.NV01_ROOT, nvgpu.NV01_DEVICE_0, nvgpu.NV20_SUBDEVICE_0, nvgpu.NV2081_BINAPI:
		// These keep no memory, and live as long as the program.
		return nil
	}
	// An object may be told to keep memory, as a multicast group or an export is.
	return &effect{reads: []uint32{root}, commit: func(s scope) {
		if c := s.clients[root]; c.keeps(p.HObject.Val) != nil {
			s.keepNamed(c.keeps(p.HObject.Val), c, inner)
		}
	}}
}

// exportedObject reads a union that holds the handles of a device, a parent and an object.
func exportedObject(o nvgpu.NV0000_CTRL_OS_UNIX_EXPORT_OBJECT) (parent, handle nvgpu.Handle) {
	return nvgpu.Handle{Val: hostarch.ByteOrder.Uint32(o.Data[4:])}, nvgpu.Handle{Val: hostarch.ByteOrder.Uint32(o.Data[8:])}
}

// export replaces a file's exports from an index on. The handle zero takes one away.
func export(root uint32, fd int32, index uint16, handles []nvgpu.Handle) *effect {
	return &effect{file: &fd, reads: []uint32{root}, commit: func(s scope) {
		for i, handle := range handles {
			at := index + uint16(i)
			old := s.own.exports[at]
			if delete(s.own.exports, at); handle.Val != 0 {
				s.own.exports[at] = s.share(s.clients[root].keeps(handle.Val))
			}
			s.drop(old)
		}
	}}
}

func (s scope) importObjects(root uint32, parent nvgpu.Handle, index uint16, handles []nvgpu.Handle) {
	for i, handle := range handles {
		// The driver skips an index that has nothing, and leaves its handle as it is.
		if exported := s.own.exports[index+uint16(i)]; exported != nil {
			s.addObject(s.clients[root], parent.Val, handle.Val, s.share(exported))
		}
	}
}
