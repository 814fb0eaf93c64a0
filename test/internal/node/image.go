package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// Image is the name of the one image that the node has. It stands in for the
// image of deploy/examples, and is the pause image too.
const Image = "localhost/perftest:latest"

// WriteImage writes an archive in the format of "docker save". It holds the lab's
// own programs, the named C clients and their libraries. Unpacking is slow, so it
// holds nothing else.
func WriteImage(t *testing.T, clients ...string) string {
	programs := []string{"/usr/bin/ib_write_bw", "/usr/bin/ib_send_bw", "/usr/bin/ibv_devices", "/usr/bin/rdma"}
	for _, name := range clients {
		programs = append(programs, rig.Client(name))
	}
	providers := strings.Fields(rig.Host(t, "bash", "-c", "ls /usr/lib/*/libibverbs/lib{rxe,mlx5,efa}-*.so"))
	libraries := regexp.MustCompile(`/\S+\.so\S*`).FindAllString(
		rig.Host(t, append([]string{"ldd"}, append(programs, providers...)...)...), -1)

	root := rig.TempDir(t)
	rig.Host(t, "sh", "-ec", fmt.Sprintf(`cd %s; chmod 755 .; mkdir -m 1777 tmp; mkdir bin
		cp /usr/bin/busybox %s bin
		for applet in sh sleep ls cat mknod stat grep dd; do ln -s busybox bin/$applet; done
		cp -L --parents -t . /etc/libibverbs.d/rxe.driver /etc/libibverbs.d/mlx5.driver /etc/libibverbs.d/efa.driver $(printf '%%s\n' %s | tr -d : | sort -u)`,
		root, strings.Join(programs, " "), strings.Join(libraries, " ")))

	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	require.NoError(t, w.AddFS(os.DirFS(root)))
	require.NoError(t, w.Close())

	type object = map[string]any
	dir := rig.TempDir(t)
	writeFile(t, filepath.Join(dir, "layer.tar"), layer.Bytes())
	WriteJSON(t, filepath.Join(dir, "config.json"), object{
		"os": "linux", "architecture": runtime.GOARCH,
		"config": object{"Cmd": []string{"sleep", "inf"}, "Env": []string{"PATH=/bin"}},
		"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer.Bytes()))}},
	})
	WriteJSON(t, filepath.Join(dir, "manifest.json"), []object{
		{"Config": "config.json", "RepoTags": []string{Image}, "Layers": []string{"layer.tar"}},
	})
	archive := filepath.Join(dir, "image.tar")
	rig.Host(t, "tar", "-C", dir, "-cf", archive, "manifest.json", "config.json", "layer.tar")
	return archive
}

// WriteJSON writes a file, and any directories that it needs.
func WriteJSON(t *testing.T, path string, value any) {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	writeFile(t, path, text)
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), fs.ModePerm))
	require.NoError(t, os.WriteFile(path, content, 0o644))
}
