// Command installer is the program of the DaemonSet in deploy/. It needs the host's
// process namespace and a privileged container.
//
//	installer install [RUNSC-FLAG...]
//	installer remove
//	installer idle
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// binaries is where the image has them.
const binaries = "/rdmaproxy"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	// Kubernetes hands over all the flags as one argument.
	err := run(ctx, strings.Fields(strings.Join(os.Args[1:], " ")))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "installer:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 || !slices.Contains([]string{"install", "remove", "idle"}, args[0]) {
		return fmt.Errorf("the action must be install or remove, not %q", args)
	}
	if args[0] == "idle" {
		<-ctx.Done()
		return nil
	}
	api, err := inCluster()
	if err != nil {
		return err
	}
	n := node{root: hostRoot, binaries: binaries, run: runOnHost, api: api}
	if args[0] == "remove" {
		return n.remove(ctx)
	}
	return n.install(ctx, args[1:])
}

const hostRoot = "/proc/1/root"

// runOnHost uses the host's nsenter, since the image has nothing but our own programs.
func runOnHost(ctx context.Context, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "/usr/bin/nsenter", append([]string{"--target=1", "--all", "--"}, argv...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &unix.SysProcAttr{Chroot: hostRoot}
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return string(out), err
}
