package main

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
)

var driverVersion = regexp.MustCompile(`\s(\d+\.\d+(?:\.\d+)?)\s`)

// withGPUs adds --nvproxy where it works, and says what it has decided. With that flag and any
// other driver, not even a pod without a GPU would start.
func (n node) withGPUs(ctx context.Context, runsc string, flags []string) (_ []string, verdict string, err error) {
	if slices.ContainsFunc(flags, func(flag string) bool { return flag == "--nvproxy" || strings.HasPrefix(flag, "--nvproxy=") }) {
		return flags, "RUNSC_FLAGS decides whether pods can have GPUs.", nil
	}
	text, _ := os.ReadFile(n.path("/proc/driver/nvidia/version"))
	match := driverVersion.FindSubmatch(text)
	if match == nil {
		return flags, "Pods get no GPUs, since NVIDIA's driver is not loaded. Restart this pod once it is.", nil
	}
	version := string(match[1])
	supported, err := n.run(ctx, runsc, "nvproxy", "list-supported-drivers")
	if versions := strings.Fields(supported); !slices.Contains(versions, version) {
		return flags, "Pods get no GPUs, since nvproxy does not support NVIDIA's driver " + version + ". It supports " + strings.Join(versions, ", ") + ".", err
	}
	return append(flags, "--nvproxy"), "Pods can have GPUs, on NVIDIA's driver " + version + ".", nil
}
