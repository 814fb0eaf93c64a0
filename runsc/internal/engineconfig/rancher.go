package engineconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// generatedConfig is where, under their data directory, k3s and RKE2 write containerd's
// configuration at each start.
const generatedConfig = "/agent/etc/containerd/config.toml"

func isGenerated(path string) bool { return strings.HasSuffix(path, generatedConfig) }

// FindContainerd returns the configuration of the containerd that runs pods on the
// host whose root directory is root.
func FindContainerd(root string) string {
	for _, distribution := range []string{"k3s", "rke2"} {
		path := filepath.Join(root, "/var/lib/rancher", distribution, generatedConfig)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return filepath.Join(root, ContainerdConfig)
}

func dropInName(runtime string) string { return runtime + "-runtime.toml" }

// dropInFor returns a file of the runtime's own that a generated one imports.
func dropInFor(files []*containerdFile, name string) (*containerdFile, error) {
	root := files[0]
	for _, pattern := range root.imports() {
		path := filepath.Join(filepath.Dir(pattern), dropInName(name))
		// Before version 3 a drop-in could replace all of the generated CRI settings.
		if matches, _ := filepath.Match(pattern, path); !matches || root.version < 3 {
			continue
		}
		if i := slices.IndexFunc(files, func(f *containerdFile) bool { return f.Path == path }); i >= 0 {
			return files[i], nil
		}
		f, err := readTOML(path)
		return &containerdFile{f, root.version}, err
	}
	template, example := "config.toml.tmpl", "config-1.7.toml"
	if root.version >= 3 {
		template, example = "config-v3.toml.tmpl", "config-2.toml"
	}
	return nil, fmt.Errorf("k3s or RKE2 writes %s anew at each start; put the runtime in %s: the line {{ template \"base\" . }}, "+
		"and then the %s tables of deploy/containerd/%s", root.Path, filepath.Join(filepath.Dir(root.Path), template), name, example)
}
