package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

const (
	checkTransfer = "transfer"

	// transferSize is what each end registers. Together they pass the usual
	// default of RLIMIT_MEMLOCK, 8 MiB.
	transferSize = 6 << 20
	// datagramSize fits any port's MTU.
	datagramSize = 256

	transferLimit = 2 * time.Minute
)

// transferScript runs both ends of its command, and ends with either's failure.
// The client tries again until the server listens.
const transferScript = `
timeout 60 "$@" & server=$!
until out=$(timeout 60 "$@" 127.0.0.1 2>&1); do
	case $out in *"Couldn't connect"*) kill -0 $server 2>/dev/null && sleep 0.1 && continue ;; esac
	echo "${out:-no completion within a minute}"
	exit 1
done
echo "$out"
wait $server`

// pingpong returns the program that suits a device, and the size of its messages. EFA has no
// reliable connections, and iWARP sets one up only through rdma_cm.
func pingpong(dev *topology.Device) (program string, size int) {
	switch {
	case dev.Protocol == "iw":
		return "", 0
	case dev.DriverID.String() == "efa":
		return "ibv_ud_pingpong", datagramSize
	}
	return "ibv_rc_pingpong", transferSize
}

func (h *Host) checkTransfer(ctx context.Context, path Path) Finding {
	f := Finding{Check: checkTransfer, Status: Warn, Device: path.Device.Name}
	program, size := pingpong(path.Device)
	err := errors.ErrUnsupported
	if program != "" {
		err = h.Transfer(ctx, path)
	}
	const opened = "a sandbox opened the device, but moved no bytes: "
	switch {
	case err == nil:
		f.Status, f.Message = OK, fmt.Sprintf("a sandbox registered memory and moved checked messages of %v through port %d", pin.Size(size), path.Port)
		return f
	case program == "":
		f.Message, f.Fix = opened+"iWARP connects only through rdma_cm", "runsc --rdmaproxy do ibv_devinfo -d "+path.Device.Name+"  # then try rping"
	case errors.Is(err, exec.ErrNotFound):
		f.Message, f.Fix = opened+program+" is not installed", "apt install ibverbs-utils  # or: dnf install libibverbs-utils"
	default:
		return failedInSandbox(f, program, err)
	}
	if err := h.Open(ctx, path); err != nil {
		return failedInSandbox(f, "opening the device", err)
	}
	return f
}

func failedInSandbox(f Finding, what string, err error) Finding {
	f.Status, f.Message = Fail, what+" failed in a sandbox: "+err.Error()
	f.Fix = "runsc --debug-log=/tmp/runsc/ rdma doctor; grep -r rdmaproxy: /tmp/runsc  # for the proxy's reason"
	return f
}

// Runsc is the program and its global flags. It runs the host's own programs under `runsc do`.
type Runsc []string

func (r Runsc) shell(ctx context.Context, script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, r[0], slices.Concat(r[1:], []string{"--rdmaproxy", "--network=host", "do", "/bin/sh", "-c", script, "sh"}, args)...)
	// Let runsc remove its sandbox.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Open serves as Host.Open.
func (r Runsc) Open(ctx context.Context, path Path) error {
	if out, err := r.shell(ctx, `exec 3<>"$1"`, path.Device.Uverbs.Path()); err != nil {
		return judge(out, err)
	}
	return nil
}

// Transfer serves as Host.Transfer.
func (r Runsc) Transfer(ctx context.Context, path Path) error {
	name, size := pingpong(path.Device)
	program, err := exec.LookPath(name)
	if err != nil {
		return err
	}
	port, err := freePort()
	if err != nil {
		return err
	}
	return judge(r.shell(ctx, transferScript, program, "--chk", "--iters=2", "--ib-dev="+path.Device.Name, fmt.Sprint("--ib-port=", path.Port),
		fmt.Sprint("--gid-idx=", path.GID), fmt.Sprint("--size=", size), fmt.Sprint("--port=", port)))
}

// judge reads a pingpong program's output, since its exit status ignores bad data.
func judge(output string, err error) error {
	var complaints []string
	for line := range strings.Lines(output) {
		if line = strings.TrimSpace(line); line != "" && !strings.Contains(line, " address: ") && !slices.Contains(complaints, line) {
			complaints = append(complaints, line)
		}
	}
	switch {
	case err != nil:
	case strings.Contains(output, "invalid data"):
		err = errors.New("the bytes were wrong")
	case !strings.Contains(output, " iters in "):
		err = errors.New("it reported no result")
	default:
		return nil
	}
	const maxLines = 5
	return errors.New(strings.Join(append([]string{err.Error()}, complaints[:min(len(complaints), maxLines)]...), "\n"))
}

func freePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	return int(netip.MustParseAddrPort(listener.Addr().String()).Port()), listener.Close()
}
