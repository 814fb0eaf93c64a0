//go:build lab

package memory

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestEachKindCarriesBytes(t *testing.T) {
	if rig.Kernel() == "7.3" {
		rig.Thorough(t)
	}
	const size = 4 * mib
	config := withImage(t, volumes(t, rig.Config{MemoryLimit: 256 * mib}, 2*size), size)
	for _, config.Platform = range rig.FewPlatforms() {
		s := startSandbox(t, config)
		for _, k := range kinds {
			t.Run(config.Platform+"/"+k.name, func(t *testing.T) {
				j := s.startJob(t)
				// Neither end is on a page's boundary.
				c := j.buffer(k.name, size).part(3*page+8, size-5*page)
				if k.readOnly {
					j.expect("EFAULT", c)
				} else {
					j.do(c)
					j.do(c.as("check"))
				}
				c.readOnly = true
				if rig.Kernel() == "6.1" && (k.name == "disk" || k.name == "erofs") {
					// This kernel pins only for writing.
					j.expect("EFAULT", c)
					return
				}
				j.do(c)
				j.do(c.as("check"))
			})
		}
		assert.Contains(t, s.Log(), "shared mapping of a file on disk")
		assert.NotContains(t, s.Log(), "GPU")
	}
}

func TestEachKindFillsTheBudget(t *testing.T) {
	rig.Thorough(t)
	rig.Slow(t)
	const size = 196 * mib
	s := startSandbox(t, withImage(t, volumes(t, rig.Config{MemoryLimit: 256 * mib}, size), size))
	assert.GreaterOrEqual(t, size, s.stats(t).Limit*95/100)
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			// The other kinds are charged as one of these is.
			if !slices.Contains([]string{"private", "memfd", "huge_private", "private_tmpfs", "hugetlbfs", "disk"}, k.name) {
				rig.Thorough(t)
			}
			j := s.startJob(t)
			c := j.buffer(k.name, size)
			c.readOnly = k.readOnly
			if k.name == "private_tmpfs" {
				// Each page is copied from the file's own, which the copy commits too.
				j.expect("ENOMEM", c)
				c.length /= 2
			}
			j.do(c)
			assert.InDelta(t, c.length, j.charged(), hugePage)
			j.do(c.as("check"))
		})
	}
}

func TestHugeTLBRequestsGetHugePages(t *testing.T) {
	rig.Slow(t)
	s := startSandbox(t, rig.Config{})
	for _, name := range []string{"huge_private", "huge_sysv", "huge_memfd"} {
		t.Run(name, func(t *testing.T) {
			j := s.startJob(t)
			length := 3 * mib
			if name == "huge_memfd" {
				length = 4 * mib
			}
			c := j.buffer(name, length)
			before := j.charged()
			j.do(c.part(4*mib-page, page))
			assert.Equal(t, hugePage, j.charged()-before)
		})
	}
}

func TestPartOfAHugeTLBPageIsTreatedAsOnLinux(t *testing.T) {
	rig.Slow(t)
	rig.LabOnly(t)
	config := volumes(t, rig.Config{Runtime: rig.Runc}, 8*hugePage)
	underRunc := rig.Start(t, config).Run(t, "hugetlb_parts")
	assert.Contains(t, underRunc, "munmap(at, PAGE): EINVAL")
	for _, platform := range rig.Platforms() {
		config.Runtime, config.Platform = rig.Runsc, platform
		assert.Equal(t, underRunc, startSandbox(t, config).Run(t, "hugetlb_parts"), platform)
	}
}
