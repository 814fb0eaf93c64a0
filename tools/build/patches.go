package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	patchDir = "runsc/patches"
	editDir  = workDir + "/edit"
)

var (
	patchName = regexp.MustCompile(`^\d\d-[a-z0-9-]+$`)
	// diffStart ends the description at the top of a patch.
	diffStart = regexp.MustCompile(`(?m)^(diff |--- )`)
	// diffNoise matches what would change in a patch though its hunks do not.
	diffNoise = regexp.MustCompile(`(?m)^diff .*\n|\t\d{4}-\d\d-\d\d \d\d:[\d:.]+ [+-]\d{4}$`)
)

// listPatches returns the series in the order of application.
func listPatches() ([]string, error) {
	return filepath.Glob(filepath.Join(patchDir, "*.patch"))
}

func applyPatch(dir, patch string) error {
	path, err := filepath.Abs(patch)
	if err != nil {
		return err
	}
	cmd := exec.Command("patch", "--directory="+dir, "--input="+path,
		"--strip=1", "--fuzz=0", "--forward", "--batch", "--no-backup-if-mismatch")
	if out, err := cmd.CombinedOutput(); err != nil {
		name := strings.TrimSuffix(filepath.Base(patch), ".patch")
		return fmt.Errorf("applying %s: %w\n%sTo mend it: go run ./tools/build edit %s", patch, err, out, name)
	}
	return nil
}

func patchPath(name string) (string, error) {
	if !patchName.MatchString(name) {
		return "", fmt.Errorf("%q is not the name of a patch, such as 05-proc", name)
	}
	return filepath.Join(patchDir, name+".patch"), nil
}

// editPatch unpacks gVisor twice: "a" has the patches before the named one, and
// "b", which the user edits, has that one too.
func editPatch(upstream module, name string) error {
	path, err := patchPath(name)
	if err != nil {
		return err
	}
	patches, err := listPatches()
	if err != nil {
		return err
	}
	index, exists := slices.BinarySearch(patches, path)
	before, after := filepath.Join(editDir, name, "a"), filepath.Join(editDir, name, "b")
	for _, dir := range []string{before, after} {
		if err := unpack(upstream, dir, patches[:index]); err != nil {
			return err
		}
	}
	if exists && applyPatch(after, path) != nil {
		fmt.Println("Some hunks do not apply: see the .rej files.")
	}
	fmt.Printf("Edit %s, then: go run ./tools/build save %s\n", after, name)
	return nil
}

// savePatch writes what the user changed after editPatch. It keeps the patch's
// description.
func savePatch(name string) error {
	path, err := patchPath(name)
	if err != nil {
		return err
	}
	cmd := exec.Command("diff", "--recursive", "--unified", "--new-file", "--show-function-line=^func ", "--exclude=*.rej", "--exclude=*.orig", "a", "b")
	cmd.Dir = filepath.Join(editDir, name)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	if _, err := os.Stat(cmd.Dir); err != nil {
		return fmt.Errorf("nothing to save: first run `go run ./tools/build edit %s`", name)
	}
	diff, err := commandOutput(cmd)
	if err == nil {
		return fmt.Errorf("nothing to save: %s/b is unchanged", cmd.Dir)
	}
	const filesDiffer = 1
	if cmd.ProcessState.ExitCode() != filesDiffer {
		return err
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, replaceDiff(old, diff), 0o644)
}

// replaceDiff returns the description in patch, followed by diff.
func replaceDiff(patch, diff []byte) []byte {
	if start := diffStart.FindIndex(patch); start != nil {
		patch = patch[:start[0]]
	}
	return slices.Concat(patch, diffNoise.ReplaceAll(diff, nil))
}
