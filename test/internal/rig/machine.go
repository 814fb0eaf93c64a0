package rig

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// Set writes to a file of /proc or /sys, until the test ends.
func Set(t T, path string, value any) {
	t.Helper()
	old, err := os.ReadFile(path)
	check(t, err)
	// A list of choices marks the present one.
	if chosen := regexp.MustCompile(`\[(.*)\]`).FindSubmatch(old); chosen != nil {
		old = chosen[1]
	}
	// A module's text parameter would keep the line's end.
	if trimmed := bytes.TrimSpace(old); len(trimmed) > 0 {
		old = trimmed
	}
	check(t, os.WriteFile(path, fmt.Append(nil, value), 0))
	t.Cleanup(func() { check(t, os.WriteFile(path, old, 0)) })
}

// Mount returns the directory of a new file system, for Config.Binds.
func Mount(t T, fsType string) string {
	t.Helper()
	dir := TempDir(t)
	check(t, unix.Mount("none", dir, fsType, 0, ""))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// Hugetlbfs is Mount, with a pool of so many bytes of 2 MiB pages.
func Hugetlbfs(t T, size int) string {
	t.Helper()
	Set(t, "/proc/sys/vm/nr_hugepages", size>>21)
	return Mount(t, "hugetlbfs")
}

const gpuHeld = "/proc/driver/nvidia/held"

// HasGPU reports whether the machine has the stand-in for NVIDIA's driver.
func HasGPU() bool {
	_, err := os.Stat(gpuHeld)
	return err == nil
}

// GPUHeld returns one of that driver's counts, such as "host_bytes".
func GPUHeld(t T, key string) int {
	t.Helper()
	text, err := os.ReadFile(gpuHeld)
	check(t, err)
	match := regexp.MustCompile(`(?m)^` + key + ` (\d+)$`).FindSubmatch(text)
	if match == nil {
		t.Fatalf("%s has no %s", gpuHeld, key)
	}
	n, err := strconv.Atoi(string(match[1]))
	check(t, err)
	return n
}

// SlowDisk gives a cgroup a limit such as "wbps=1000" on the disk that holds a path, until lift is called.
func SlowDisk(t T, cgroup, path, limit string) (lift func()) {
	t.Helper()
	var stat unix.Stat_t
	check(t, unix.Stat(path, &stat))
	set := func(limit string) {
		check(t, os.WriteFile(cgroup+"/io.max", fmt.Appendf(nil, "%d:%d %s", unix.Major(stat.Dev), unix.Minor(stat.Dev), limit), 0))
	}
	set(limit)
	return func() { set("rbps=max wbps=max") }
}
