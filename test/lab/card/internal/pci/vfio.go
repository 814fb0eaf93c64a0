package pci

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// The messages of the vfio-user protocol that a function needs.
const (
	msgVersion     = 1
	msgMap         = 2
	msgUnmap       = 3
	msgDeviceInfo  = 4
	msgRegionInfo  = 5
	msgIRQInfo     = 7
	msgSetIRQs     = 8
	msgRead        = 9
	msgWrite       = 10
	msgReset       = 13
	msgWriteSeries = 15
)

const (
	headerSize = 16

	flagReply, flagPosted, flagError = 1, 0x10, 0x20
	mapWritable, unmapAll            = 2, 2

	configRegion, numRegions = 7, 9
	msixIndex, numIndexes    = 2, 5

	capabilities = `{"capabilities":{"max_msg_fds":16,"write_multiple":true}}` + "\x00"
)

// stream reads a socket, and notes where in it files arrive.
type stream struct {
	conn     *net.UnixConn
	received uint64
	arrivals []arrival
	oob      []byte
}

// arrival belongs to the message that holds the byte before end: the kernel stops
// a read at a message with files, though it may begin at an earlier one.
type arrival struct {
	end   uint64
	files []*os.File
}

func (s *stream) Read(p []byte) (int, error) {
	n, oobLength, _, _, err := s.conn.ReadMsgUnix(p, s.oob)
	if err != nil {
		return 0, err
	}
	s.received += uint64(n)
	controls, err := unix.ParseSocketControlMessage(s.oob[:oobLength])
	for _, control := range controls {
		fds, _ := unix.ParseUnixRights(&control)
		a := arrival{end: s.received}
		for _, fd := range fds {
			a.files = append(a.files, os.NewFile(uintptr(fd), "from QEMU"))
		}
		s.arrivals = append(s.arrivals, a)
	}
	return n, err
}

func (s *stream) filesUpTo(end uint64) (files []*os.File) {
	if len(s.arrivals) > 0 && s.arrivals[0].end <= end {
		files, s.arrivals = s.arrivals[0].files, s.arrivals[1:]
	}
	return files
}

// Serve answers QEMU until it hangs up. It holds lock while it calls model.
func (f *Function) Serve(conn *net.UnixConn, model Model, lock sync.Locker) error {
	defer func() {
		lock.Lock()
		defer lock.Unlock()
		f.reset(model)
		f.setVectors(0, 0, nil)
		f.unmapFiles()
	}()
	answer := func(message []byte, files []*os.File) ([]byte, unix.Errno) {
		lock.Lock()
		defer lock.Unlock()
		return f.answer(model, le.Uint16(message[2:]), message[headerSize:], files)
	}
	s := &stream{conn: conn, oob: make([]byte, unix.CmsgSpace(4*Vectors))}
	reader := bufio.NewReaderSize(s, 64<<10)
	for {
		message, err := reader.Peek(headerSize)
		if err == nil {
			message, err = reader.Peek(int(le.Uint32(message[4:])))
		}
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
			return nil
		}
		if err != nil {
			return err
		}
		files := s.filesUpTo(s.received - uint64(reader.Buffered()-len(message)))
		body, errno := answer(message, files)
		if le.Uint32(message[8:])&flagPosted == 0 {
			flags := uint32(flagReply)
			if errno != 0 {
				flags |= flagError
			}
			// If QEMU has gone, the next read says so.
			_, _ = conn.Write(append(words(le.Uint32(message), uint32(headerSize+len(body)), flags, uint32(errno)), body...))
		}
		_, _ = reader.Discard(len(message))
	}
}

func words(values ...uint32) (b []byte) {
	for _, value := range values {
		b = le.AppendUint32(b, value)
	}
	return b
}

func (f *Function) answer(model Model, command uint16, in []byte, files []*os.File) ([]byte, unix.Errno) {
	switch command {
	case msgVersion:
		return append(words(0), capabilities...), 0
	case msgMap:
		// A ROM comes without a file.
		for _, file := range files {
			f.addWindow(le.Uint64(in[16:]), le.Uint64(in[24:]), file, le.Uint64(in[8:]), le.Uint32(in[4:])&mapWritable != 0)
		}
	case msgUnmap:
		if le.Uint32(in[4:])&unmapAll != 0 {
			f.removeWindows(0, ^uint64(0))
		} else {
			f.removeWindows(le.Uint64(in[8:]), le.Uint64(in[16:]))
		}
		return in, 0
	case msgDeviceInfo:
		const resettablePCI = 3
		return words(16, resettablePCI, numRegions, numIndexes), 0
	case msgRegionInfo:
		const readWrite = 3
		index := le.Uint32(in[8:])
		return words(32, readWrite, index, 0, f.regionSize(index), 0, 0, 0), 0
	case msgIRQInfo:
		const byEventfd = 1
		if index := le.Uint32(in[8:]); index != msixIndex {
			return words(16, byEventfd, index, 0), 0
		}
		return words(16, byEventfd, msixIndex, Vectors), 0
	case msgSetIRQs:
		if le.Uint32(in[8:]) == msixIndex {
			f.setVectors(int(le.Uint32(in[12:])), int(le.Uint32(in[16:])), files)
		}
	case msgRead:
		return f.load(model, in), 0
	case msgWrite:
		f.store(model, in)
		return in[:16], 0
	case msgWriteSeries:
		for i := range le.Uint64(in) {
			f.store(model, in[8+24*i:])
		}
		return in[:8], 0
	case msgReset:
		f.reset(model)
	default:
		return nil, unix.ENOTSUP
	}
	return nil, 0
}

func (f *Function) reset(model Model) {
	model.Reset()
	clear(f.held)
}

func (f *Function) regionSize(index uint32) uint32 {
	switch {
	case index == configRegion:
		return uint32(len(f.config))
	case int(index) < len(f.bars):
		return uint32(f.bars[index])
	}
	return 0
}

// An access is an offset, a region and a length, and then the data.
func (f *Function) load(model Model, access []byte) []byte {
	offset, region := le.Uint64(access), int(le.Uint32(access[8:]))
	reply := append(access[:16:16], make([]byte, le.Uint32(access[12:]))...)
	if region == configRegion {
		copy(reply[16:], f.config[offset:])
	} else if region != msixBAR {
		model.Read(region, offset, reply[16:])
	}
	return reply
}

func (f *Function) store(model Model, access []byte) {
	offset, region, data := le.Uint64(access), int(le.Uint32(access[8:])), access[16:][:le.Uint32(access[12:])]
	if region == configRegion {
		f.writeConfig(offset, data)
	} else if region != msixBAR {
		f.Guard(func() { model.Write(region, offset, data) })
	}
}
