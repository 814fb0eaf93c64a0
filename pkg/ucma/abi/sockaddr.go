package abi

import (
	"encoding/binary"
	"net/netip"
)

// Address families that rdma_cm accepts.
const (
	FamilyInet  = 2
	FamilyInet6 = 10
	FamilyIB    = 27
)

const (
	familySize      = 2
	sockaddrInSize  = 16
	sockaddrIn6Size = 28
	sockaddrIBSize  = 48
	sockaddrMaxSize = 128
	inetPort        = 2
	inetAddr        = 4
	// wideAddr is where IPv6 has its address, and InfiniBand its GID.
	wideAddr        = 8
	ibServiceID     = 24
	ibServiceIDMask = 32
)

// Sockaddr is a field that holds a socket address of any family.
type Sockaddr []byte

// Trim returns the bytes that the address's family defines. If the family is
// unknown or does not fit in the field, that is the family alone.
func (a Sockaddr) Trim() Sockaddr {
	size := familySize
	switch ByteOrder.Uint16(a) {
	case FamilyInet:
		size = sockaddrInSize
	case FamilyInet6:
		size = sockaddrIn6Size
	case FamilyIB:
		size = sockaddrIBSize
	}
	if size > len(a) {
		size = familySize
	}
	return a[:size]
}

// Port returns the port that binding to a would take, or 0 for any.
func (a Sockaddr) Port() uint16 {
	switch len(a.Trim()) {
	case sockaddrInSize, sockaddrIn6Size:
		return binary.BigEndian.Uint16(a[inetPort:])
	case sockaddrIBSize:
		return uint16(binary.BigEndian.Uint64(a[ibServiceID:]) & binary.BigEndian.Uint64(a[ibServiceIDMask:]))
	}
	return 0
}

// Addr returns the IP address or the GID. It is not valid if a has none.
func (a Sockaddr) Addr() netip.Addr {
	switch len(a.Trim()) {
	case sockaddrInSize:
		return netip.AddrFrom4([4]byte(a[inetAddr:]))
	case sockaddrIn6Size, sockaddrIBSize:
		return netip.AddrFrom16([16]byte(a[wideAddr:])).Unmap()
	}
	return netip.Addr{}
}
