package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	gvisorModule = "gvisor.dev/gvisor"

	workDir        = "_build"
	patchedDir     = workDir + "/gvisor"
	patchedStamp   = workDir + "/gvisor.stamp"
	patchedModFile = workDir + "/patched.mod"
	patchedSumFile = workDir + "/patched.sum"
)

// module is what `go mod download -json` reports.
type module struct {
	Version string
	Dir     string
	Error   string
}

// lockWorkDir keeps concurrent builds from rewriting each other's copy of
// gVisor. unlock may be called more than once.
func lockWorkDir() (unlock func(), err error) {
	if err := os.MkdirAll(workDir, 0o755); err != nil {
		return nil, err
	}
	f, err := os.Create(filepath.Join(workDir, "gvisor.lock"))
	if err != nil {
		return nil, err
	}
	unlock = sync.OnceFunc(func() { _ = f.Close() })
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		unlock()
		return nil, fmt.Errorf("locking %s: %w", f.Name(), err)
	}
	return unlock, nil
}

func downloadGVisor() (module, error) {
	out, err := commandOutput(exec.Command("go", "mod", "download", "-json", gvisorModule))
	var m module
	jsonErr := json.Unmarshal(out, &m)
	if m.Error != "" {
		return m, errors.New(m.Error)
	}
	return m, errors.Join(err, jsonErr)
}

// preparePatched brings the patched copy of gVisor, and the go.mod that selects
// it, up to date.
func preparePatched(upstream module) error {
	patches, err := listPatches()
	if err != nil {
		return err
	}
	stamp, err := fingerprint(upstream, patches)
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(patchedStamp); err != nil || !bytes.Equal(old, stamp) {
		if err := os.RemoveAll(patchedStamp); err != nil {
			return err
		}
		if err := unpack(upstream, patchedDir, patches); err != nil {
			return err
		}
		if err := os.WriteFile(patchedStamp, stamp, 0o644); err != nil {
			return err
		}
	}
	replace := fmt.Sprintf("\nreplace %s => ./%s\n", gvisorModule, patchedDir)
	return errors.Join(copyWithSuffix("go.mod", patchedModFile, replace), copyWithSuffix("go.sum", patchedSumFile, ""))
}

func fingerprint(upstream module, patches []string) ([]byte, error) {
	sum := []byte(upstream.Version + "\n")
	for _, patch := range patches {
		text, err := os.ReadFile(patch)
		if err != nil {
			return nil, err
		}
		sum = fmt.Appendf(sum, "%x %s\n", sha256.Sum256(text), patch)
	}
	return sum, nil
}

// unpack replaces dir with a writable copy of gVisor that has patches applied.
func unpack(upstream module, dir string, patches []string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.CopyFS(dir, os.DirFS(upstream.Dir)); err != nil {
		return err
	}
	for _, patch := range patches {
		if err := applyPatch(dir, patch); err != nil {
			return err
		}
	}
	return nil
}

// copyWithSuffix leaves an up-to-date dst alone, since a go command that no
// longer holds the lock may be reading it.
func copyWithSuffix(src, dst, suffix string) error {
	text, err := os.ReadFile(src)
	if err != nil {
		return err
	}
	text = append(text, suffix...)
	if old, err := os.ReadFile(dst); err == nil && bytes.Equal(old, text) {
		return nil
	}
	return os.WriteFile(dst, text, 0o644)
}
