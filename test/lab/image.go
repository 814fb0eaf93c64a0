// Package lab runs programs in a virtual machine that has a real RDMA stack:
// Debian 13, with Soft-RoCE or emulated cards. See docs/lab.md.
package lab

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Kernels lists the kernel series that run every test, oldest first.
var Kernels = []string{"6.12", "7.3"}

// OldKernel is in the image too, for a short set of tests.
const OldKernel = "6.1"

//go:embed recipe.sh
var recipe string

// progress reports on long steps.
var progress = log.New(os.Stderr, "lab: ", 0)

// Image is a built image. All checkouts of one user share it.
type Image struct {
	cache string
	dir   string
}

// Open returns the image, and first builds it if the cache does not hold it.
// Building takes a few minutes, and needs root or sudo.
func Open(ctx context.Context) (*Image, error) {
	cache, err := cacheDir()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(recipe))
	im := &Image{cache: cache, dir: filepath.Join(cache, fmt.Sprintf("image-%x", sum[:6]))}
	err = once(filepath.Join(im.dir, "ready"), im.dir+".lock", func() ([]byte, error) { return nil, im.build(ctx) })
	if err != nil {
		return nil, fmt.Errorf("building the lab image: %w", err)
	}
	return im, nil
}

// Tree returns the root of the image's files.
func (im *Image) Tree() string { return filepath.Join(im.dir, "tree") }

// Headers returns the include directory with the UAPI headers of one of Kernels.
func (im *Image) Headers(kernel string) string {
	return filepath.Join(im.dir, "kernels", kernel, "include")
}

// Command runs a program of the image, such as /usr/bin/promtool, on the host,
// with the image's own loader and libraries.
func (im *Image) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	lib := filepath.Join(im.Tree(), "usr/lib/x86_64-linux-gnu")
	loaderArgs := []string{"--library-path", lib, filepath.Join(im.Tree(), program)}
	return exec.CommandContext(ctx, filepath.Join(lib, "ld-linux-x86-64.so.2"), append(loaderArgs, args...)...)
}

// CC runs the host's C compiler against the image's headers and libraries.
// What it links runs in the guest, or on the host through Command's loader.
func (im *Image) CC(ctx context.Context, args ...string) *exec.Cmd {
	lib := filepath.Join(im.Tree(), "usr/lib/x86_64-linux-gnu")
	sysroot := []string{"--sysroot=" + im.Tree(), "-B" + lib, "-L" + lib, "-Wl,-rpath-link," + lib}
	return exec.CommandContext(ctx, "gcc", append(sysroot, args...)...)
}

func (im *Image) build(ctx context.Context) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the lab needs an amd64 host")
	}
	if err := installBuildTools(ctx); err != nil {
		return err
	}
	mirror, err := debianMirror(ctx)
	if err != nil {
		return err
	}
	// An interrupted build leaves files that belong to root.
	if err := run(AsRoot(ctx, "rm", "-rf", "--one-file-system", im.dir)); err != nil {
		return err
	}
	if err := os.Mkdir(im.dir, 0o755); err != nil {
		return err
	}
	logFile, err := os.Create(im.dir + ".log")
	if err != nil {
		return err
	}
	defer logFile.Close()
	progress.Printf("building a Debian 13 image, once; this takes a few minutes and 4 GB (log: %s)", logFile.Name())
	cmd := AsRoot(ctx, "bash", "-c", recipe, "recipe.sh", im.dir, mirror)
	cmd.Stdout, cmd.Stderr = logFile, logFile
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w; the log ends:\n%s", err, tail(logFile.Name(), 30))
	}
	return nil
}

// installBuildTools installs what the recipe and CC need from the host.
func installBuildTools(ctx context.Context) error {
	var missing []string
	for _, need := range []struct{ file, pkg string }{
		{"/usr/bin/mmdebstrap", "mmdebstrap"},
		{"/usr/bin/xz", "xz-utils"},
		{"/usr/bin/gcc", "gcc"},
		{mke2fs, "e2fsprogs"},
		{"/usr/share/keyrings/debian-archive-keyring.gpg", "debian-archive-keyring"},
	} {
		if _, err := os.Stat(need.file); err != nil {
			missing = append(missing, need.pkg)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	progress.Printf("installing %s", strings.Join(missing, ", "))
	if err := run(AsRoot(ctx, "apt-get", "update")); err != nil {
		progress.Printf("going on with the package lists as they are: %v", err)
	}
	install := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "--no-install-recommends"}
	return run(AsRoot(ctx, append(install, missing...)...))
}

// debianMirror returns $LAB_MIRROR, or else the Debian archive that the host uses.
func debianMirror(ctx context.Context) (string, error) {
	if mirror := os.Getenv("LAB_MIRROR"); mirror != "" {
		return mirror, nil
	}
	out, err := exec.CommandContext(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").Output()
	if err == nil {
		for uri := range strings.FieldsSeq(string(out)) {
			if strings.HasSuffix(uri, "/debian/") {
				return uri, nil
			}
		}
	}
	return "", errors.New("the host's apt sources name no Debian mirror: set LAB_MIRROR to the address of one")
}

func cacheDir() (string, error) {
	dir := os.Getenv("LAB_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w: set LAB_CACHE to a directory for the image", err)
		}
		dir = filepath.Join(base, "rdmaproxy-lab")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// once writes produce's result to file unless that exists. Among processes that
// name the same lock, one produces and the others wait.
func once(file, lock string, produce func() ([]byte, error)) error {
	f, err := os.Create(lock)
	if err != nil {
		return err
	}
	defer f.Close()
	if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		progress.Printf("waiting for the process that holds %s", lock)
		if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
			return fmt.Errorf("locking %s: %w", lock, err)
		}
	}
	if _, err := os.Stat(file); err == nil {
		return nil
	}
	content, err := produce()
	if err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o644)
}

// AsRoot returns a command for the host, behind sudo unless the caller is root.
func AsRoot(ctx context.Context, argv ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		argv = append([]string{"sudo"}, argv...)
	}
	return exec.CommandContext(ctx, argv[0], argv[1:]...)
}

// run runs cmd, and puts its output in the error.
func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// tail returns the last n lines of a file.
func tail(file string, n int) string {
	text, err := os.ReadFile(file)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
