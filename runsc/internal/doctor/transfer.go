package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	checkTransfer = "transfer"

	pingpong = "ibv_rc_pingpong"

	// transferSize is what each end registers. Together they pass the usual
	// default of RLIMIT_MEMLOCK, 8 MiB.
	transferSize = 6 << 20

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

func (h *Host) checkTransfer(ctx context.Context, path Path) Finding {
	f := Finding{Check: checkTransfer, Status: Warn, Device: path.Device.Name}
	// The program sets up a reliable connection without rdma_cm.
	if path.Device.Protocol == "iw" || path.Device.DriverID.String() == "efa" {
		f.Message = "not tried: " + pingpong + " cannot run on this kind of device"
		f.Fix = "runsc --rdmaproxy do ibv_devinfo -d " + path.Device.Name + "  # then try your own program"
		return f
	}
	switch err := h.Transfer(ctx, path); {
	case err == nil:
		f.Status = OK
		f.Message = fmt.Sprintf("a sandbox registered %d MiB and moved checked bytes through port %d", 2*transferSize>>20, path.Port)
	case errors.Is(err, exec.ErrNotFound):
		f.Message, f.Fix = "not tried: "+pingpong+" is not installed", "apt install ibverbs-utils  # or: dnf install libibverbs-utils"
	default:
		f.Status, f.Message = Fail, pingpong+" failed in a sandbox: "+err.Error()
		f.Fix = "runsc --debug-log=/tmp/runsc/ rdma doctor; grep -r rdmaproxy: /tmp/runsc  # for the proxy's reason"
	}
	return f
}

// TransferWith returns a Host.Transfer that runs the host's ibv_rc_pingpong under
// `runsc do`. runsc is the program and its global flags.
func TransferWith(runsc []string) func(context.Context, Path) error {
	return func(ctx context.Context, path Path) error {
		program, err := exec.LookPath(pingpong)
		if err != nil {
			return err
		}
		port, err := freePort()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, transferLimit)
		defer cancel()
		cmd := exec.CommandContext(ctx, runsc[0], slices.Concat(runsc[1:], []string{
			"--rdmaproxy", "--network=host", "do", "/bin/sh", "-c", transferScript, "sh", program, "--chk", "--iters=2",
			"--ib-dev=" + path.Device.Name, "--ib-port=" + strconv.Itoa(int(path.Port)), "--gid-idx=" + strconv.Itoa(path.GID),
			"--size=" + strconv.Itoa(transferSize), "--port=" + strconv.Itoa(port),
		})...)
		// Let runsc remove its sandbox.
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = 10 * time.Second
		out, err := cmd.CombinedOutput()
		return judge(string(out), err)
	}
}

// judge reads ibv_rc_pingpong's output, since its exit status ignores bad data.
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
