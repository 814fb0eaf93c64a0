package pin

import "fmt"

// Size is a number of bytes that prints in binary units.
type Size uint64

func (s Size) String() string {
	value, unit := float64(s), 0
	for value >= 1024 && unit < len("KMGTPE") {
		value /= 1024
		unit++
	}
	if unit == 0 {
		return fmt.Sprintf("%d B", uint64(s))
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit-1])
}
