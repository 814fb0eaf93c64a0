// Command lab runs tests and commands in a virtual machine with RDMA devices.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/google/subcommands"
)

func main() {
	subcommands.Register(subcommands.HelpCommand(), "")
	subcommands.Register(&testCmd{}, "")
	subcommands.Register(&execCmd{}, "")
	subcommands.Register(&shellCmd{}, "")
	subcommands.Register(&hardwareCmd{}, "")
	subcommands.Register(&imageCmd{}, "")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := subcommands.Execute(ctx)
	stop()
	os.Exit(int(status))
}

func fail(err error) subcommands.ExitStatus {
	fmt.Fprintln(os.Stderr, "lab:", err)
	return subcommands.ExitFailure
}
