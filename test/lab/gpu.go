package lab

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

//go:embed gpu
var gpuSource embed.FS

// buildGPUDriver is given the image's tree, the source, the kernel's kit and the output.
const buildGPUDriver = `set -e
stage=$(mktemp -d -p "$0/usr/src")
trap 'rm -r "$stage"' EXIT
cp "$1"/* "$stage"
unshare --mount --mount-proc="$0/proc" chroot "$0" make -s -j"$(nproc)" -C "$2" M="${stage#"$0"}" CONFIG_DEBUG_INFO_BTF_MODULES= modules
cp "$stage/standin.ko" "$3"`

// gpuDriver returns the stand-in for NVIDIA's driver, which it builds once for each kernel.
func (im *Image) gpuDriver(ctx context.Context, kernel string) (string, error) {
	kit, err := os.ReadFile(filepath.Join(im.dir, "kernels", kernel, "kit"))
	if err != nil {
		return "", fmt.Errorf("the lab has no GPU for Linux %s", kernel)
	}
	names, _ := fs.Glob(gpuSource, "gpu/*")
	sum := sha256.New()
	for _, name := range names {
		text, _ := gpuSource.ReadFile(name)
		sum.Write(text)
	}
	module := filepath.Join(im.dir, fmt.Sprintf("gpu-%s-%.6x.ko", kernel, sum.Sum(nil)))
	return module, once(module, filepath.Join(im.dir, "gpu.lock"), func() ([]byte, error) {
		progress.Printf("building the stand-in GPU driver for Linux %s", kernel)
		dir, err := os.MkdirTemp("", "lab-gpu-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if err := os.CopyFS(dir, gpuSource); err != nil {
			return nil, err
		}
		out := filepath.Join(dir, "standin.ko")
		if err := run(AsRoot(ctx, "bash", "-c", buildGPUDriver, im.Tree(), filepath.Join(dir, "gpu"), strings.TrimSpace(string(kit)), out)); err != nil {
			return nil, err
		}
		return os.ReadFile(out)
	})
}
