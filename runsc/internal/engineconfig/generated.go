package engineconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// generatedConfig is where, under their data directory, k3s and RKE2 write containerd's
// configuration at each start.
const generatedConfig = "/agent/etc/containerd/config.toml"

const k0sConfig = "/etc/k0s/containerd.toml"

var generatedMark = regexp.MustCompile(`(?i)\A(?:\s*#.*\n)*?\s*#.*(?:do not (?:edit|modify)|_managed=true|managed by|auto-?generated)`)

// isGenerated reports whether another program writes the file anew. MicroK8s leaves no mark, but its template.
func (f *File) isGenerated() bool {
	_, err := os.Stat(f.microK8sTemplate())
	return err == nil || strings.HasSuffix(f.Path, generatedConfig) || generatedMark.MatchString(f.text)
}

func (f *File) microK8sTemplate() string {
	return strings.TrimSuffix(f.Path, ".toml") + "-template.toml"
}

func (f *File) checkNotGenerated() error {
	if f.isGenerated() {
		return fmt.Errorf("another program writes %s, and would undo a change; name a drop-in with --config", f.Path)
	}
	return nil
}

// FindContainerd returns the configuration of the containerd that runs pods on the
// host whose root directory is root.
func FindContainerd(root string) string {
	for _, path := range []string{"/var/lib/rancher/k3s" + generatedConfig, "/var/lib/rancher/rke2" + generatedConfig, k0sConfig} {
		path = filepath.Join(root, path)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return filepath.Join(root, containerdConfig)
}

func dropInName(runtime string) string { return runtime + "-runtime.toml" }

// dropInFor returns the path of a file of the runtime's own that a generated one imports.
func dropInFor(root *containerdFile, name string) (string, error) {
	for _, pattern := range root.imports() {
		path := filepath.Join(filepath.Dir(pattern), dropInName(name))
		// Before version 3 a drop-in could replace all of the generated CRI settings.
		if matches, _ := filepath.Match(pattern, path); !matches || root.version < 3 {
			continue
		}
		return path, nil
	}
	if _, err := os.Stat(root.microK8sTemplate()); err == nil {
		return "", fmt.Errorf("MicroK8s writes %s anew at each start; pass --config=%s", root.Path, root.microK8sTemplate())
	}
	if strings.Contains(root.text, "k0s_managed") {
		return "", fmt.Errorf("k0s writes %s anew at each start; pass --config=%s", root.Path, filepath.Join(filepath.Dir(root.Path), "containerd.d", dropInName(name)))
	}
	if !strings.HasSuffix(root.Path, generatedConfig) {
		return "", fmt.Errorf("another program writes %s, and would undo a change; add the %s tables of deploy/containerd/ to what it writes from", root.Path, name)
	}
	template, example := "config.toml.tmpl", "config-1.7.toml"
	if root.version >= 3 {
		template, example = "config-v3.toml.tmpl", "config-2.toml"
	}
	return "", fmt.Errorf("k3s or RKE2 writes %s anew at each start; put the runtime in %s: the line {{ template \"base\" . }}, "+
		"and then the %s tables of deploy/containerd/%s", root.Path, filepath.Join(filepath.Dir(root.Path), template), name, example)
}
