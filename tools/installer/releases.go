package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Each build has a directory of its own, so that a sandbox keeps the runsc that started it.
const (
	home     = "/opt/rdmaproxy"
	releases = home + "/releases"
	// current is for the operator's PATH.
	current = home + "/bin"
)

// addRelease copies the binaries, unless they are there already, and returns their directory.
func (n node) addRelease() (string, error) {
	source, sum := os.DirFS(n.binaries), sha256.New()
	if err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := source.Open(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(sum, file)
		return errors.Join(err, file.Close())
	}); err != nil {
		return "", err
	}
	release := filepath.Join(releases, hex.EncodeToString(sum.Sum(nil))[:12])
	if _, err := os.Stat(n.path(release)); err == nil {
		return release, nil
	}
	// The Sentry starts as another user, who must be able to reach it.
	unix.Umask(0o022)
	partial := n.path(release + ".partial")
	if err := cmp.Or(os.RemoveAll(partial), os.CopyFS(partial, source)); err != nil {
		return "", err
	}
	return release, os.Rename(partial, n.path(release))
}

func (n node) makeCurrent(release string) error {
	link := n.path(current + ".new")
	return cmp.Or(os.RemoveAll(link), os.Symlink(release, link), os.Rename(link, n.path(current)))
}

// releasesInUse finds them by their processes. Each sandbox has a shim.
func (n node) releasesInUse() (used []string) {
	programs, _ := filepath.Glob(n.path("/proc/[0-9]*/exe"))
	for _, link := range programs {
		program, _ := os.Readlink(link)
		if inside, ok := strings.CutPrefix(program, releases+"/"); ok {
			name, _, _ := strings.Cut(inside, "/")
			used = append(used, filepath.Join(releases, name))
		}
	}
	slices.Sort(used)
	return slices.Compact(used)
}

// prune removes the releases that neither containerd nor any sandbox needs.
func (n node) prune(keep string) error {
	entries, err := os.ReadDir(n.path(releases))
	needed := append(n.releasesInUse(), keep)
	for _, entry := range entries {
		if release := filepath.Join(releases, entry.Name()); !slices.Contains(needed, release) {
			err = errors.Join(err, os.RemoveAll(n.path(release)))
		}
	}
	return err
}
