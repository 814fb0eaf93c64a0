package lab

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card"
)

// PayloadDir is where a Job's files appear in the guest. Its bin is on PATH.
const PayloadDir = "/opt/lab"

const (
	mke2fs      = "/sbin/mke2fs"
	bootTimeout = 10 * time.Minute

	defaultCPUs      = 2
	defaultMemoryMiB = 4096
	// probeTimeout is several times what a boot takes where KVM works.
	probeTimeout = 15 * time.Second
)

//go:embed init.sh
var guestInit []byte

// Job is one boot of the machine.
type Job struct {
	// Kernel is one of Kernels, or OldKernel.
	Kernel string
	// Cards take the place of Soft-RoCE. The first is the device under test.
	Cards []card.Kind
	// IOMMU confines the cards to what their drivers map, and lets them see a
	// page being unmapped too early. It makes registration slow.
	IOMMU bool
	// GPU adds a stand-in for NVIDIA's driver, with a PCI BAR as its video memory.
	GPU bool
	// NUMA gives the machine two sockets. The first card is on node 0, and the others on node 1.
	NUMA bool
	// KernelOptions end the guest's command line.
	KernelOptions string
	// LineRate, unless it is zero, is the MB/s that each ConnectX can send.
	LineRate float64
	// Systemd makes systemd the first process, with no service started.
	Systemd bool
	// Script is run by bash, as root.
	Script string
	// Files maps names under PayloadDir to the host's files or directories.
	// They arrive on a disk, which is far quicker than a share.
	Files map[string]string
	// Shares are host directories, writable in the guest under the same paths.
	Shares []string
	// CPUs and MemoryMiB default to 2 and 4096.
	CPUs, MemoryMiB int
	// Output receives the script's stdout and stderr.
	Output io.Writer
	// Interactive gives the script the caller's terminal in place of Output.
	Interactive bool
	// Console names a file that keeps the guest's console. It is optional.
	Console string
}

// String names the machine.
func (job Job) String() string {
	name := "Linux " + job.Kernel
	if len(job.Cards) > 0 {
		name += fmt.Sprint(" with the emulated cards ", job.Cards)
	}
	if job.GPU {
		name += " and a stand-in GPU"
	}
	return name
}

// Run boots the machine, runs the job and returns its exit status. If the job
// does not come to its end, the error holds the last of the guest's console. It
// is an error too if a card has seen its memory misused.
func (im *Image) Run(ctx context.Context, job Job) (int, error) {
	if all := append([]string{OldKernel}, Kernels...); !slices.Contains(all, job.Kernel) {
		return 0, fmt.Errorf("no kernel %q: the lab has %s", job.Kernel, strings.Join(all, ", "))
	}
	if err := checkCards(job); err != nil {
		return 0, err
	}
	if job.GPU {
		driver, err := im.gpuDriver(ctx, job.Kernel)
		if err != nil {
			return 0, err
		}
		job.Files = maps.Collect(maps.All(job.Files))
		job.Files["standin.ko"] = driver
	}
	accel, err := im.accelerator(ctx)
	if err != nil {
		return 0, err
	}
	progress.Printf("booting %v (%s)", job, accel)
	return im.boot(ctx, job, accel)
}

// accelerator returns $LAB_ACCEL, or else "kvm" if a guest boots with it and
// can itself offer KVM to gVisor, or else "tcg". That /dev/kvm opens does not
// tell. The answer is kept until the host reboots.
func (im *Image) accelerator(ctx context.Context) (string, error) {
	if accel := os.Getenv("LAB_ACCEL"); accel != "" {
		if accel != "kvm" && accel != "tcg" {
			return "", fmt.Errorf("LAB_ACCEL is %q, and must be kvm or tcg", accel)
		}
		return accel, nil
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	file := filepath.Join(im.cache, "accel-"+strings.TrimSpace(string(bootID)))
	err = once(file, filepath.Join(im.cache, "accel.lock"), func() ([]byte, error) {
		progress.Print("checking whether KVM works here")
		probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		probe := Job{Kernel: Kernels[0], Script: "test -c /dev/kvm", MemoryMiB: 512}
		if status, err := im.boot(probeCtx, probe, "kvm"); err == nil && status == 0 {
			return []byte("kvm"), nil
		}
		return []byte("tcg"), ctx.Err()
	})
	if err != nil {
		return "", err
	}
	accel, err := os.ReadFile(file)
	return string(accel), err
}

func (im *Image) boot(ctx context.Context, job Job, accel string) (int, error) {
	dir, err := os.MkdirTemp("", "lab-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if err := writePayload(ctx, dir, job); err != nil {
		return 0, fmt.Errorf("writing the payload disk: %w", err)
	}
	job.Console = cmp.Or(job.Console, filepath.Join(dir, "console"))

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(bootTimeout, func() {
		if _, err := os.Stat(filepath.Join(dir, "booted")); err != nil {
			cancel(fmt.Errorf("no boot within %v", bootTimeout))
		}
	})
	defer watchdog.Stop()

	cards, err := im.startCards(dir, job.Cards, job.LineRate)
	if err != nil {
		return 0, err
	}
	var qemuErrors strings.Builder
	qemu := im.qemu(ctx, dir, job, accel)
	qemu.Stderr = &qemuErrors
	runErr := qemu.Run()
	if err := cards.stop(); err != nil {
		return 0, err
	}
	if text, err := os.ReadFile(filepath.Join(dir, "status")); err == nil {
		return strconv.Atoi(strings.TrimSpace(string(text)))
	}
	cause := cmp.Or(context.Cause(ctx), runErr, errors.New("it powered off"))
	return 0, fmt.Errorf("the guest did not finish: %w\n%sIts console ends:\n%s", cause, &qemuErrors, tail(job.Console, 80))
}

// qemu returns the command for the image's own QEMU: that of Debian 12 makes
// the guest panic when its kernel patches its own code.
func (im *Image) qemu(ctx context.Context, dir string, job Job, accel string) *exec.Cmd {
	kernel := filepath.Join(im.dir, "kernels", job.Kernel)
	escape := strings.NewReplacer(",", ",,").Replace
	// A busy host starves the guest, whose watchdogs would take that for a fault.
	options := "console=ttyS0 loglevel=5 panic=-1 mitigations=off nowatchdog no_timer_check tsc=reliable"
	if accel == "tcg" {
		accel += ",thread=multi"
		// On QEMU's emulation of nested paging, KVM's guests and this kernel itself sometimes crash.
		options += " kvm_amd.npt=0"
	}
	if job.IOMMU {
		options += " intel_iommu=on iommu.strict=1"
	}
	smp := strconv.Itoa(cmp.Or(job.CPUs, defaultCPUs))
	if job.NUMA {
		smp += ",sockets=2"
	}
	// An IOMMU must come before all other devices.
	args, bus := pciArguments(dir, job), "bus=pcie.0"
	if args == nil {
		bus = "bus=pci.0"
	}
	args = append(args,
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
		"-L", filepath.Join(im.Tree(), "usr/share/qemu"), "-L", filepath.Join(im.Tree(), "usr/share/seabios"),
		"-accel", accel, "-cpu", "max",
		"-smp", smp, "-m", strconv.Itoa(cmp.Or(job.MemoryMiB, defaultMemoryMiB)),
		"-kernel", filepath.Join(kernel, "vmlinuz"), "-initrd", filepath.Join(kernel, "initrd"),
		"-append", options+" "+job.KernelOptions,
		"-drive", "if=none,id=root,format=raw,snapshot=on,file="+escape(filepath.Join(im.dir, "disk.img")),
		"-device", "virtio-blk-pci,drive=root,"+bus,
		"-drive", "if=none,id=payload,format=raw,cache=unsafe,file="+escape(filepath.Join(dir, "payload.img")),
		"-device", "virtio-blk-pci,drive=payload,"+bus,
		"-serial", "file:"+job.Console,
		"-device", "virtio-serial-pci,"+bus,
	)
	share := func(tag, path string) {
		args = append(args, "-fsdev", "local,security_model=none,multidevs=remap,id="+tag+",path="+escape(path),
			"-device", "virtio-9p-pci,fsdev="+tag+",mount_tag="+tag+","+bus)
	}
	share("run", dir)
	for i, path := range job.Shares {
		share(shareTag(i), path)
	}
	if job.Interactive {
		args = append(args, "-chardev", "stdio,id=io,signal=off", "-device", "virtconsole,chardev=io")
	} else {
		args = append(args, "-chardev", "file,id=io,path=/dev/stdout,append=on", "-device", "virtserialport,chardev=io")
	}

	cmd := im.Command(ctx, "/usr/bin/qemu-system-x86_64", args...)
	cmd.Env = append(os.Environ(), "QEMU_MODULE_DIR="+filepath.Join(im.Tree(), "usr/lib/x86_64-linux-gnu/qemu"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// On SIGTERM, QEMU restores the terminal.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	if job.Interactive {
		cmd.Stdin, cmd.Stdout = os.Stdin, os.Stdout
	} else if job.Output != nil {
		// The wrapper makes os/exec use a pipe, which QEMU can always reopen.
		cmd.Stdout = struct{ io.Writer }{job.Output}
	}
	return cmd
}

func shareTag(i int) string { return "share" + strconv.Itoa(i) }

// writePayload makes dir/payload.img, with the guest's init, the job and its files.
func writePayload(ctx context.Context, dir string, job Job) error {
	stage := filepath.Join(dir, "payload")
	if err := os.Mkdir(stage, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(stage)

	var script strings.Builder
	for i, path := range job.Shares {
		fmt.Fprintf(&script, "share %s %s\n", shareTag(i), Quote(path))
	}
	for _, kind := range job.Cards {
		fmt.Fprintf(&script, "cards+=(%s)\n", kind)
	}
	fmt.Fprintf(&script, "interactive=%t systemd=%t\njob() {\neval %s\n}\n", job.Interactive, job.Systemd, Quote(job.Script))
	if err := errors.Join(
		os.WriteFile(filepath.Join(stage, "job"), []byte(script.String()), 0o644),
		os.WriteFile(filepath.Join(stage, "init"), guestInit, 0o755),
	); err != nil {
		return err
	}
	for name, source := range job.Files {
		target := filepath.Join(stage, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		// Hard links save a copy, where the file system allows them.
		if run(exec.CommandContext(ctx, "cp", "-RHTl", source, target)) != nil {
			if err := run(exec.CommandContext(ctx, "cp", "-RHT", "--remove-destination", source, target)); err != nil {
				return err
			}
		}
	}

	size := int64(256 << 20)
	if err := filepath.WalkDir(stage, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size() + info.Size()/8 + 16<<10
		}
		return err
	}); err != nil {
		return err
	}
	return run(exec.CommandContext(ctx, mke2fs, "-q", "-t", "ext4", "-b", "4096", "-O", "^has_journal,^metadata_csum",
		"-d", stage, filepath.Join(dir, "payload.img"), fmt.Sprintf("%dk", size>>10)))
}

// Quote joins words into a shell command line.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
