package probe

import (
	"strconv"
	"time"
	"unsafe"
)

// Constants of <rdma/rdma_cma.h>.
const (
	addrPassive  = 1
	portSpaceTCP = 0x106
)

// addrInfo is struct rdma_addrinfo.
type addrInfo struct {
	flags, _, qpType, portSpace int32
	_                           [10]uintptr
}

// cm is the blocking interface of librdmacm.
type cm struct {
	getAddrInfo, freeAddrInfo, createEP, destroyEP function
	listen, getRequest, accept, connect            function
}

// timeCM times connections from the container to itself.
func timeCM(req Request) (Response, error) {
	lib, err := openLibrary("librdmacm.so.1", "rdma-core")
	if err != nil {
		return Response{}, err
	}
	c := &cm{
		getAddrInfo: lib.function("rdma_getaddrinfo"), freeAddrInfo: lib.function("rdma_freeaddrinfo"),
		createEP: lib.function("rdma_create_ep"), destroyEP: lib.function("rdma_destroy_ep"),
		listen: lib.function("rdma_listen"), getRequest: lib.function("rdma_get_request"),
		accept: lib.function("rdma_accept"), connect: lib.function("rdma_connect"),
	}
	if lib.err != nil {
		return Response{}, lib.err
	}
	listener, err := c.endpoint(req, addrPassive)
	if err != nil {
		return Response{}, err
	}
	if err := c.listen.status(listener, 1); err != nil {
		c.destroyEP.void(listener)
		return Response{}, err
	}
	resp, err := repeat(req.Duration, 1, func() (time.Duration, error) { return c.connectOnce(req, listener) })
	if err != nil {
		// A thread may still wait on the listener, so it cannot be destroyed.
		// The benchmark replaces a container after any failure.
		return Response{}, err
	}
	c.destroyEP.void(listener)
	return resp, nil
}

// endpoint resolves the address and, on the active side, makes a queue pair.
func (c *cm) endpoint(req Request, flags int32) (id uintptr, err error) {
	node, service := []byte(req.Port.IP+"\x00"), []byte(strconv.Itoa(req.TCPPort)+"\x00")
	hints := &addrInfo{flags: flags, qpType: qpTypeRC, portSpace: portSpaceTCP}
	var info uintptr
	if err := c.getAddrInfo.status(uintptr(unsafe.Pointer(&node[0])), uintptr(unsafe.Pointer(&service[0])),
		uintptr(unsafe.Pointer(hints)), uintptr(unsafe.Pointer(&info))); err != nil {
		return 0, err
	}
	defer c.freeAddrInfo.void(info)
	err = c.createEP.status(uintptr(unsafe.Pointer(&id)), info, 0, uintptr(unsafe.Pointer(rcInitAttr(0))))
	return id, err
}

// connectOnce times one connection, from resolving the address until both
// sides have it.
func (c *cm) connectOnce(req Request, listener uintptr) (time.Duration, error) {
	var server uintptr
	accepted := make(chan error, 1)
	go func() {
		err := c.getRequest.status(listener, uintptr(unsafe.Pointer(&server)))
		if err == nil {
			err = c.accept.status(server, 0)
		}
		accepted <- err
	}()

	start := time.Now()
	client, err := c.endpoint(req, 0)
	if err != nil {
		return 0, err
	}
	defer c.destroyEP.void(client)
	if err := c.connect.status(client, 0); err != nil {
		return 0, err
	}
	if err := <-accepted; err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	c.destroyEP.void(server)
	return elapsed, nil
}
