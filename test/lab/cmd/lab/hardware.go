package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/subcommands"

	"github.com/rdmaproxy/rdmaproxy/test/internal/suite"
	"github.com/rdmaproxy/rdmaproxy/test/lab"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card"
)

// survey checks what the tests need of the host, and describes it for the report.
const survey = `
unset RDMA_TEST_LAB
missing=
for program in runsc runc rdma ibv_devinfo ib_write_bw rping setpriv; do
	command -v $program >/dev/null || missing+=" $program"
done
python3 -c 'import pyverbs' 2>/dev/null || missing+=" pyverbs"
if [ -n "$missing" ]; then
	echo "This host lacks$missing. docs/lab.md lists the packages to install."
	exit 1
fi
show() {
	printf '\n$ %s\n' "$*"
	"$@"
}
echo 'rdmaproxy hardware report, format 1'
show ibv_devinfo -v -d "$RDMA_TEST_DEVICE" || exit
show date -u
show uname -srvm
show grep PRETTY_NAME /etc/os-release
show grep -m1 'model name' /proc/cpuinfo
show runsc --version
show rdma link show
show rdma system show
show runsc rdma devices
show runsc rdma doctor
echo
`

type hardwareCmd struct {
	selection      selection
	device, report string
	inLab          bool
}

func (*hardwareCmd) Name() string { return "hardware" }
func (*hardwareCmd) Synopsis() string {
	return "run the end-to-end tests on this host's own RDMA device, and write a report"
}
func (*hardwareCmd) Usage() string {
	return `lab hardware -device NAME [flags] PACKAGE... [-args TEST-FLAG...]

The tests run as root, through sudo if need be.
Example: lab hardware -device mlx5_0 ./test/rdma -args -gid 3

`
}

func (c *hardwareCmd) SetFlags(f *flag.FlagSet) {
	c.selection.setFlags(f)
	f.StringVar(&c.device, "device", "", "RDMA device to test, as ibv_devices names it")
	f.StringVar(&c.report, "report", "hardware-report.txt", "`file` to write")
	f.BoolVar(&c.inLab, "in-lab", false, "let the lab stand in for the host; name rxe0, or mlx5_0 for the emulated ConnectX")
}

func (c *hardwareCmd) Execute(ctx context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	if c.device == "" || f.NArg() == 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	out, err := os.MkdirTemp("", "lab-tests-")
	if err != nil {
		return fail(err)
	}
	defer os.RemoveAll(out)
	report, err := os.Create(c.report)
	if err != nil {
		return fail(err)
	}
	defer report.Close()

	var tally, total suite.Tally
	output := io.MultiWriter(os.Stdout, report)
	run := c.onHost
	if c.inLab {
		run = c.inGuest
	}
	err = run(ctx, f.Args(), out, io.MultiWriter(output, &tally))
	if err != nil {
		fmt.Fprintln(output, "lab:", err)
	}
	total.Add(c.device, &tally, err == nil)
	fmt.Printf("The report is in %s. It holds this host's addresses and GUIDs.\n", c.report)
	if _, err := fmt.Fprint(output, total.Summary()); err != nil {
		return fail(err)
	}
	if !total.OK() {
		return subcommands.ExitFailure
	}
	return subcommands.ExitSuccess
}

func (c *hardwareCmd) script(dir string, packages []suite.Package, extra []string) string {
	return "export RDMA_TEST_DEVICE=" + lab.Quote(c.device) + survey + c.selection.script(dir, packages, nil, extra)
}

func (c *hardwareCmd) onHost(ctx context.Context, args []string, out string, output io.Writer) error {
	if _, err := os.Stat(filepath.Join("/sys/class/infiniband", c.device)); err != nil {
		return fmt.Errorf("this host has no RDMA device %q; ibv_devices lists those it has", c.device)
	}
	if _, err := os.Stat("/usr/include/rdma/rdma_cma.h"); err != nil {
		return errors.New("the test clients need libibverbs-dev and librdmacm-dev (rdma-core-devel on Red Hat)")
	}
	root, err := checkout(ctx)
	if err != nil {
		return err
	}
	packages, extra, err := buildTests(ctx, args, out, func(ctx context.Context, args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "gcc", args...)
	})
	if err != nil {
		return err
	}
	cmd := lab.AsRoot(ctx, "bash", "-c", "PATH="+lab.Quote(filepath.Join(root, "bin"))+":$PATH\n"+c.script(out, packages, extra))
	cmd.Stdout, cmd.Stderr = output, output
	return cmd.Run()
}

func (c *hardwareCmd) inGuest(ctx context.Context, args []string, out string, output io.Writer) error {
	image, err := lab.Open(ctx)
	if err != nil {
		return err
	}
	packages, extra, err := buildTests(ctx, args, out, image.CC)
	if err != nil {
		return err
	}
	guest := machine{kernel: lab.Kernels[0], copies: builtDirs(out)}
	if c.device == "mlx5_0" {
		guest.cards = []card.Kind{card.ConnectXRoCE}
	}
	job, err := guest.job(ctx, c.script(lab.PayloadDir, packages, extra))
	if err != nil {
		return err
	}
	job.Output = output
	status, err := image.Run(ctx, job)
	if err == nil && status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	return err
}
