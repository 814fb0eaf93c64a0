//go:build lab

package cm

import (
	"cmp"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

var underRunc = flag.Bool("runc", false, "run the programs under runc, to see whether a failure is theirs")

func programConfig() rig.Config {
	if *underRunc {
		return rig.Config{Runtime: rig.Runc}
	}
	return rig.Config{}
}

// program is a server and its client. $ADDRESS and $PORT stand for the server's.
type program struct {
	name, server, client string
	// port is set for a program that has no option for it.
	port string
	// want matches the client's output.
	want string
	// overTCP says that the client first meets the server on a TCP port.
	overTCP bool
	// thorough marks a program whose use of rdma_cm another one covers.
	thorough bool
}

func perftest(name, options string) program {
	command := name + " -R -F -n 20 -p $PORT " + options
	// A latency reads "inf" when perftest fails to calibrate its clock, as it may on a busy machine.
	return program{name: name, server: command, client: command + " $ADDRESS", want: `(?m)^ \d+ +20 +(\d|inf)`, thorough: name != "ib_write_bw"}
}

var programs = []program{
	{name: "rping", server: "rping -s -V -C 10 -p $PORT", client: "rping -c -V -v -C 10 -a $ADDRESS -p $PORT", want: "ping data: rdma-ping-9:"},
	{name: "ucmatose", server: "ucmatose -c 3 -p $PORT", client: "ucmatose -c 3 -s $ADDRESS -p $PORT", want: "return status 0"},
	{name: "ucmatose migrating", server: "ucmatose -m -p $PORT", client: "ucmatose -m -s $ADDRESS -p $PORT", want: "(?s)migrating.*return status 0"},
	{name: "udaddy", server: "udaddy", client: "udaddy -s $ADDRESS", port: "7174", want: "return status 0"},
	{name: "rdma_server", server: "rdma_server -p $PORT", client: "rdma_client -s $ADDRESS -p $PORT", want: "rdma_client: end 0"},
	{name: "rstream", server: "rstream -T v -T b -S 4096 -C 10 -I 2 -p $PORT", client: "rstream -T v -T b -S 4096 -C 10 -I 2 -s $ADDRESS -p $PORT", want: `custom +4k +10 +2 `},
	perftest("ib_write_bw", ""),
	perftest("ib_read_bw", ""),
	perftest("ib_send_bw", ""),
	perftest("ib_atomic_bw", ""),
	perftest("ib_write_lat", ""),
	perftest("ib_read_lat", ""),
	perftest("ib_send_lat", ""),
	perftest("ib_atomic_lat", ""),
	{
		name: "fi_pingpong", overTCP: true, want: `4k +10 +=10 `,
		server: "fi_pingpong -p verbs -e msg -c -S 4096 -I 10 -B $PORT",
		client: "fi_pingpong -p verbs -e msg -c -S 4096 -I 10 -P $PORT $ADDRESS",
	},
}

func TestPrograms(t *testing.T) {
	// TestAcrossNetworkNamespaces runs two of them on the newer kernel.
	rig.OnKernel(t, "6.12")
	servers, clients := rig.Start(t, programConfig()), rig.Start(t, programConfig())
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			if p.thorough {
				rig.Thorough(t)
			}
			port := cmp.Or(p.port, rig.Port())
			expand := strings.NewReplacer("$ADDRESS", rig.Address(), "$PORT", port).Replace
			server := servers.Exec(t, strings.Fields(expand(p.server))...)
			if p.overTCP {
				servers.WaitListening(t, server, port)
			} else {
				waitListening(t, server, port)
			}
			assert.Regexp(t, p.want, clients.Run(t, strings.Fields(expand(p.client))...))
			server.Succeed(t)
		})
	}

	t.Run("qperf", func(t *testing.T) {
		rig.Thorough(t)
		port := rig.Port()
		server := servers.Exec(t, "qperf", "-lp", port)
		servers.WaitListening(t, server, port)
		out := clients.Run(t, "qperf", rig.Address(), "-lp", port, "-cm1", "-t", "1", "-to", "120", "rc_lat", "rc_rdma_write_bw", "quit")
		assert.Regexp(t, `(?s)latency += .*bw += `, out)
	})
}
