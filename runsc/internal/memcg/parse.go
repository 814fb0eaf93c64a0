package memcg

import (
	"bytes"
	"strconv"

	"golang.org/x/sys/unix"
)

// field returns the number that follows a key at the start of a line, or 0.
func field(text []byte, key string) uint64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(key+" ")); ok {
			value, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
			n, _ := strconv.ParseUint(string(value), 10, 63)
			return n
		}
	}
	return 0
}

// readBytes reads a file that holds one amount of memory.
func readBytes(fd int) (uint64, error) {
	var buf [24]byte
	n, err := unix.Pread(fd, buf[:], 0)
	if err != nil {
		return 0, err
	}
	text := string(bytes.TrimSpace(buf[:n]))
	if text == "max" {
		return Unlimited, nil
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if value >= v1Unlimited {
		value = Unlimited
	}
	return value, err
}
