package engineconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"
)

// File is a configuration file and its new contents.
type File struct {
	Path string
	// Delete says that the file is to go.
	Delete bool
	// text is the contents with no byte-order mark, which containerd 2 cannot
	// read, and with LF for line ends.
	text string
	// read is text as it was.
	read       string
	old        []byte
	crlf       bool
	executable bool
}

// readFile treats a missing file as an empty one.
func readFile(path string) (*File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f := &File{Path: path, old: data, text: strings.TrimPrefix(string(data), "\uFEFF")}
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		return nil, fmt.Errorf("%s is in UTF-16; save it as UTF-8", path)
	}
	for i, line := range strings.Split(f.text, "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, f.errorf(i+1, "this is not UTF-8 text; save the file as UTF-8")
		}
	}
	f.crlf = 2*strings.Count(f.text, "\r\n") > strings.Count(f.text, "\n")
	f.text = strings.ReplaceAll(f.text, "\r\n", "\n")
	if !strings.Contains(f.text, "\n") {
		f.text = strings.ReplaceAll(f.text, "\r", "\n")
	}
	f.read = f.text
	return f, nil
}

func (f *File) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s, line %d: %s", f.Path, line, fmt.Sprintf(format, args...))
}

// syntaxError names an invisible character on the line, the likeliest cause,
// in place of the parser's words.
func (f *File) syntaxError(line int, format, message string) error {
	lines := strings.Split(f.text, "\n")
	for _, r := range lines[min(max(line, 1), len(lines))-1] {
		if !unicode.IsPrint(r) && r != '\t' {
			message = fmt.Sprintf("the line has the invisible character %U; type it again", r)
			break
		}
	}
	return f.errorf(line, "not valid %s: %s", format, message)
}

// splice replaces the text between two offsets.
func (f *File) splice(start, end int, with string) {
	f.text = f.text[:start] + with + f.text[end:]
}

// Contents returns what Write would write.
func (f *File) Contents() string {
	if f.crlf {
		return strings.ReplaceAll(f.text, "\n", "\r\n")
	}
	return f.text
}

func (f *File) edited() bool { return f.text != f.read }

// Changed reports whether the contents differ from what was read.
func (f *File) Changed() bool {
	if f.Delete {
		return f.old != nil
	}
	return f.Contents() != string(f.old)
}

// Write replaces the file in one step. It keeps its mode and owner, and writes
// through a symbolic link.
func (f *File) Write() (err error) {
	if f.Delete {
		return os.Remove(f.Path)
	}
	path, err := followLinks(f.Path)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".")
	if err != nil {
		return err
	}
	defer func() {
		_ = tmp.Close()
		if err != nil {
			_ = os.Remove(tmp.Name())
		}
	}()
	mode := fs.FileMode(0o644)
	if f.executable {
		mode = 0o755
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		stat := info.Sys().(*syscall.Stat_t)
		if err := tmp.Chown(int(stat.Uid), int(stat.Gid)); err != nil {
			return err
		}
	}
	if _, err := tmp.WriteString(f.Contents()); err != nil {
		return err
	}
	if err := errors.Join(tmp.Chmod(mode), tmp.Sync()); err != nil {
		return err
	}
	return os.Rename(tmp.Name(), path)
}

// followLinks resolves path, whose final target need not exist.
func followLinks(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // It is no link, or is missing.
		}
		if !filepath.IsAbs(target) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", err
			}
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return "", fmt.Errorf("%s: %w", path, syscall.ELOOP)
}
