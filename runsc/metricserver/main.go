//go:build rdmahooks

// Command runsc-metric-server is gVisor's metric server, with the node's orders.
package main

import (
	"context"

	"gvisor.dev/gvisor/pkg/prometheus"
	"gvisor.dev/gvisor/runsc/cmd/metricserver/metricservercmd"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
	"gvisor.dev/gvisor/runsc/metricserver"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

var (
	orderMetric    = prometheus.Metric{Name: "rdma_node_orders", Type: prometheus.TypeGauge, Help: "The operator's drains and keep-outs."}
	readableMetric = prometheus.Metric{Name: "rdma_node_orders_readable", Type: prometheus.TypeGauge, Help: "Whether those can be read."}
)

func nodeMetrics() []*prometheus.Data {
	book, err := orders.Read(orders.Dir)
	if err != nil {
		return []*prometheus.Data{prometheus.NewIntData(&readableMetric, 0)}
	}
	data := []*prometheus.Data{prometheus.NewIntData(&readableMetric, 1)}
	for _, o := range book.All() {
		labels := map[string]string{"tenant": o.Name(), "container_name": o.Container, "device": o.Device, "state": o.State.String()}
		data = append(data, prometheus.LabeledIntData(&orderMetric, labels, 1))
	}
	return data
}

// runsc runs this with its own command line: the global flags, "metric-server", and that command's flags.
func main() {
	config.RegisterFlags(flag.CommandLine)
	flag.Parse()
	gvisorbinaries.VerifyMatchingRelease(&gvisorbinaries.MetricServer)
	var command metricservercmd.Cmd
	own := flag.NewFlagSet(command.Name(), flag.ContinueOnError)
	command.SetFlags(own)
	conf, err := config.NewFromFlags(flag.CommandLine)
	switch {
	case err != nil:
	case flag.CommandLine.Arg(0) != command.Name() || conf.MetricServer == "":
		util.Fatalf("usage: runsc --metric-server=ADDRESS %s", command.Name())
	default:
		err = own.Parse(flag.CommandLine.Args()[1:])
	}
	if err == nil {
		metricserver.NodeMetrics = nodeMetrics
		server := metricserver.Server{Config: conf, PIDFile: command.PIDFile, ExporterPrefix: command.ExporterPrefix}
		server.ExposeProfileEndpoints, server.AllowUnknownRoot = command.ExposeProfileEndpoints, command.AllowUnknownRoot
		err = server.Run(context.Background())
	}
	if err != nil {
		util.Fatalf("%v", err)
	}
}
