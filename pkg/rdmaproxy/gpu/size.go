package gpu

import (
	"math/bits"
	"os"
)

// largest is above any budget, and safe to round up.
const largest = 1 << 60

// systemSize is the most that the driver allocates for a request with the NVOS32 attributes.
// It follows memmgrDeterminePageSize and memmgrAllocDetermineAlignment.
func systemSize(size uint64, attr, attr2 uint32) uint64 {
	const (
		pageDefault, pageBig, pageHuge = 0, 2, 3
		contiguous                     = 2
		leastBigPage, mostBigPage      = 64 << 10, 128 << 10
	)
	unit := uint64(os.Getpagesize())
	switch page := attr >> 23 & 3; {
	case page == pageHuge:
		unit = [...]uint64{2 << 20, 2 << 20, 512 << 20, 256 << 30}[attr2>>20&3]
	case attr>>12&3 != 0:
		// It is compressed.
		unit = 2 << 20
	case page == pageBig, page == pageDefault && size >= leastBigPage:
		unit = mostBigPage
	}
	size = (min(size, largest) + unit - 1) / unit * unit
	if attr>>27&3 == contiguous {
		return contiguousSize(size)
	}
	return size
}

// contiguousSize is what Linux's page allocator gives for one piece.
func contiguousSize(size uint64) uint64 {
	return 1 << bits.Len64(min(max(size, uint64(os.Getpagesize())), largest)-1)
}
