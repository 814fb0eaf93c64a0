package pin

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Unlimited is the value of a limit that never applies.
const Unlimited = math.MaxUint64

const defaultPercent = 80

// Limit is an amount of memory, in bytes or as a share of a memory limit. The
// zero value asks for the default.
type Limit struct {
	Bytes   uint64
	Percent float64
}

var limitSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:(%)|b?|([kmgt])i?b?)$`)

// ParseLimit reads a limit such as "8GiB", "512m" or "50%". Every unit is a
// power of 1024, as in Docker. The empty string gives the default.
func ParseLimit(text string) (Limit, error) {
	if text == "" {
		return Limit{}, nil
	}
	invalid := func(problem string) (Limit, error) {
		return Limit{}, fmt.Errorf("%q %s; give bytes (such as 8GiB or 512m) or a percentage (such as 80%%)", text, problem)
	}
	parts := limitSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return invalid("is not an amount of memory")
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return invalid("is too large")
	}
	if parts[2] != "" {
		if number == 0 || number > 100 {
			return invalid("is not above 0% and at most 100%")
		}
		return Limit{Percent: number}, nil
	}
	if unit := parts[3]; unit != "" {
		number *= math.Exp2(float64(10 * (1 + strings.Index("kmgt", unit))))
	}
	switch {
	case number < float64(pageSize):
		return invalid("is less than one page")
	case number >= 1<<63:
		return invalid("is too large")
	}
	return Limit{Bytes: uint64(number)}, nil
}

// String returns text that ParseLimit turns back into the limit.
func (l Limit) String() string {
	switch {
	case l.Bytes != 0:
		return strconv.FormatUint(l.Bytes, 10)
	case l.Percent != 0:
		return strconv.FormatFloat(l.Percent, 'f', -1, 64) + "%"
	}
	return ""
}

// of returns the limit in bytes, with percent standing in for the default.
func (l Limit) of(memory uint64, percent float64) uint64 {
	if l.Bytes != 0 {
		return l.Bytes
	}
	if l.Percent != 0 {
		percent = l.Percent
	}
	return uint64(float64(memory) * percent / 100)
}

// NodeBudget returns the budget of a whole host.
func (l Limit) NodeBudget(hostMemory uint64) uint64 { return l.of(hostMemory, defaultPercent) }
