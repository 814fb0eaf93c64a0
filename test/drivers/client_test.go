//go:build image

package drivers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

var (
	image *lab.Image
	// scratch holds the client, and a sysfs for each driver.
	scratch string
)

func TestMain(m *testing.M) {
	if err := buildClient(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "building the client:", err)
		_ = os.RemoveAll(scratch)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// buildClient links the providers in, so that libibverbs looks for none of the host's.
func buildClient(ctx context.Context) (err error) {
	if image, err = lab.Open(ctx); err != nil {
		return err
	}
	if scratch, err = os.MkdirTemp("", "drivers"); err != nil {
		return err
	}
	sources, _ := filepath.Glob("testdata/client/*.c")
	plugins := filepath.Join(image.Tree(), "usr/lib/x86_64-linux-gnu/libibverbs")
	args := append(sources, "-o", filepath.Join(scratch, "client"), "-Wall", "-Wextra", "-Werror", "-rdynamic",
		"-Wl,--no-as-needed,-rpath,"+plugins, "-libverbs", "-lmlx5", "-lefa")
	for _, name := range []string{"irdma", "bnxt_re"} {
		libraries, _ := filepath.Glob(filepath.Join(plugins, "lib"+name+"-rdmav*.so"))
		args = append(args, libraries...)
	}
	if output, err := image.CC(ctx, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

func clientCommand(t *testing.T, args ...string) *exec.Cmd {
	program, err := filepath.Rel(image.Tree(), filepath.Join(scratch, "client"))
	require.NoError(t, err)
	return image.Command(t.Context(), program, args...)
}

// kernelDriver is how libibverbs knows a driver.
type kernelDriver struct {
	name           string
	id             uint32
	abi            int
	vendor, device uint16
}

// sysfs returns a tree with one device. Its node has the numbers of /dev/null, which
// the client opens in its place.
func (d kernelDriver) sysfs(t *testing.T) string {
	root := filepath.Join(scratch, d.name)
	if _, err := os.Stat(root); err == nil {
		return root
	}
	for file, text := range map[string]string{
		"infiniband_verbs/abi_version":         "6",
		"infiniband_verbs/uverbs0/ibdev":       "sim0",
		"infiniband_verbs/uverbs0/dev":         "1:3",
		"infiniband_verbs/uverbs0/abi_version": fmt.Sprint(d.abi),
		"infiniband/sim0/node_type":            "1: CA",
		"infiniband/sim0/device/modalias":      fmt.Sprintf("pci:v%08Xd%08Xsv00000000sd00000000bc02sc00i00", d.vendor, d.device),
	} {
		file = filepath.Join(root, "class", file)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
		require.NoError(t, os.WriteFile(file, []byte(text+"\n"), 0o644))
	}
	return root
}
