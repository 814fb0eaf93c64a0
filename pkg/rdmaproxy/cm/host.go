package cm

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// Host is one open, non-blocking rdma_cm file of the host.
type Host interface {
	Do(HostRequest) error
	Close()
}

// HostRequest is a command for the host. Its address and fd fields are zero:
// the Host fills them in from the members below, and from nothing else.
type HostRequest struct {
	abi.Message
	Out    []byte // for the abi.Response field
	Option []byte // for the abi.Pointer field
	From   Host   // for the abi.FD field
}

// HostFD is a Host that owns a file descriptor. Linux accepts writes only
// under the very credentials that opened it, so this process must have opened
// it, and its threads must share one set.
type HostFD int

// Close implements Host.Close. The host destroys the file's ids.
func (fd HostFD) Close() {
	_ = unix.Close(int(fd)) // the descriptor is gone whatever close says
}

// do sends r on the channel's host file.
func (c *Channel) do(r HostRequest) error {
	c.proxy.calls <- struct{}{}
	err := c.host.Do(r)
	<-c.proxy.calls
	if r.Op != abi.OpGetEvent && errors.Is(err, unix.EAGAIN) {
		// Callers would wait for the file to become writable, which it never does.
		return unix.EBUSY
	}
	return err
}

// aboutHostObject returns a request whose only input is a host id or group.
func aboutHostObject(op abi.Op, host uint32, outSize int) HostRequest {
	r := HostRequest{Message: abi.NewMessage(op), Out: make([]byte, outSize)}
	abi.ByteOrder.PutUint32(r.Named("id"), host)
	return r
}

// discard destroys a host id or leaves a host group. That fails only if the
// object is out of this file's reach, and then it ends with the file.
func (c *Channel) discard(op abi.Op, host uint32) {
	_ = c.do(aboutHostObject(op, host, abi.CountSize))
}
