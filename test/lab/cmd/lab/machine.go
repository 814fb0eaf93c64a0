package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card"
)

// machine holds the flags that all commands which boot the lab share.
type machine struct {
	kernel, bin, console string
	cpus, memory         int
	copies, shares, env  []string
	cards                []card.Kind
	iommu, systemd       bool
	gpu, numa            bool
	kernelOptions        string
	lineRate             float64
}

func (m *machine) setFlags(f *flag.FlagSet, kernel string) {
	collect := func(list *[]string) func(string) error {
		return func(value string) error { *list = append(*list, value); return nil }
	}
	f.StringVar(&m.kernel, "kernel", kernel, "kernel series: "+lab.OldKernel+", "+strings.Join(lab.Kernels, " or "))
	f.Func("card", fmt.Sprintf("emulated `card` in place of Soft-RoCE, one of %v; may be repeated", card.Kinds), func(kind string) error {
		m.cards = append(m.cards, card.Kind(kind))
		return nil
	})
	f.BoolVar(&m.iommu, "iommu", false, "put the cards behind an IOMMU, so that they also see pages being unmapped")
	f.BoolVar(&m.gpu, "gpu", false, "add a stand-in for NVIDIA's driver, and its device nodes")
	f.StringVar(&m.kernelOptions, "kernel-options", "", "add `words` to the guest kernel's command line")
	f.BoolVar(&m.numa, "numa", false, "give the guest two NUMA nodes, with the first card on node 0 and the others on node 1")
	f.Float64Var(&m.lineRate, "line-rate", 0, "`MB/s` that each ConnectX can send (default: as fast as the host copies)")
	f.BoolVar(&m.systemd, "systemd", false, "make systemd the first process")
	f.StringVar(&m.bin, "bin", "", "`directory` that becomes "+lab.PayloadDir+"/bin (default: the checkout's bin)")
	f.StringVar(&m.console, "console", "", "`file` that keeps the guest's console")
	f.IntVar(&m.cpus, "cpus", 2, "the guest's CPUs")
	f.IntVar(&m.memory, "memory", 4096, "the guest's memory in MiB")
	f.Func("copy", "host `path` to copy into "+lab.PayloadDir+"; may be repeated", collect(&m.copies))
	f.Func("share", "host `directory` to mount under the same path, as the checkout is; may be repeated", collect(&m.shares))
	f.Func("env", "`NAME=VALUE` for the guest's environment; may be repeated", collect(&m.env))
}

// job returns a job that runs script in the current directory of the checkout.
func (m *machine) job(ctx context.Context, script string) (lab.Job, error) {
	root, err := checkout(ctx)
	if err != nil {
		return lab.Job{}, err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return lab.Job{}, err
	}
	prologue := "cd " + lab.Quote(cwd) + "\n"
	for _, variable := range m.env {
		if !strings.Contains(variable, "=") {
			return lab.Job{}, fmt.Errorf("-env %s is not of the form NAME=VALUE", variable)
		}
		prologue += "export " + lab.Quote(variable) + "\n"
	}
	job := lab.Job{
		Kernel: m.kernel, KernelOptions: m.kernelOptions, Cards: m.cards, IOMMU: m.iommu, GPU: m.gpu, NUMA: m.numa, Systemd: m.systemd, CPUs: m.cpus, MemoryMiB: m.memory,
		LineRate: m.lineRate, Console: m.console, Script: prologue + script, Files: map[string]string{}, Shares: []string{root}, Output: os.Stdout,
	}
	if m.bin != "" {
		job.Files["bin"] = m.bin
	} else if _, err := os.Stat(filepath.Join(root, "bin")); err == nil {
		job.Files["bin"] = filepath.Join(root, "bin")
	}
	for _, path := range m.copies {
		job.Files[filepath.Base(path)] = path
	}
	for _, path := range m.shares {
		if path, err = filepath.Abs(path); err != nil {
			return lab.Job{}, err
		}
		job.Shares = append(job.Shares, path)
	}
	return job, nil
}

// checkout returns the root of the Go module that holds the current directory.
func checkout(ctx context.Context) (string, error) {
	out, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	gomod := strings.TrimSpace(string(out))
	if filepath.Base(gomod) != "go.mod" {
		return "", errors.New("run this command inside the checkout")
	}
	return filepath.Dir(gomod), nil
}
