package gpu

import (
	"math"
	"slices"
	"sort"
)

// Range is a range of addresses, or of offsets.
type Range struct{ Start, End uint64 }

var everything = Range{0, math.MaxUint64}

func rangeAt(base, length uint64) Range { return Range{base, base + min(length, ^base)} }

type span struct {
	Range
	keeps *bundle
	// users counts the mappings of managed memory.
	users int
}

// spans is a list of ranges, in order and apart.
type spans []span

// isolate splits the spans that cross an end of r, and returns the indexes of those within it.
func (t *Tracker) isolate(s *spans, r Range) (first, end int) {
	split := func(at uint64) int {
		i := sort.Search(len(*s), func(i int) bool { return (*s)[i].End > at })
		if i == len(*s) || (*s)[i].Start >= at {
			return i
		}
		tail := (*s)[i]
		(*s)[i].End, tail.Start, tail.keeps = at, at, t.share(tail.keeps)
		*s = slices.Insert(*s, i+1, tail)
		return i + 1
	}
	first = split(r.Start)
	return first, split(r.End)
}

// cut removes a range, and returns the index of what follows it.
func (t *Tracker) cut(s *spans, r Range) int {
	first, end := t.isolate(s, r)
	for _, gone := range (*s)[first:end] {
		t.drop(gone.keeps)
	}
	*s = slices.Delete(*s, first, end)
	return first
}

// put replaces a range. It takes over the reference to the span's bundle.
func (t *Tracker) put(s *spans, added span) {
	i := t.cut(s, added.Range)
	*s = slices.Insert(*s, i, added)
}

// gaps returns the parts of a range that lie in no span.
func (s spans) gaps(r Range) (gaps []Range) {
	for i := sort.Search(len(s), func(i int) bool { return s[i].End > r.Start }); i < len(s) && s[i].Start < r.End; i++ {
		if s[i].Start > r.Start {
			gaps = append(gaps, Range{r.Start, s[i].Start})
		}
		r.Start = s[i].End
	}
	if r.Start < r.End {
		gaps = append(gaps, r)
	}
	return gaps
}
