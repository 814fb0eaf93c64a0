//go:build rdmahooks

package config

import (
	"strconv"

	runsc "gvisor.dev/gvisor/runsc/config"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
)

// FromRunsc parses the proxy's part of runsc's configuration.
func FromRunsc(conf *runsc.Config) (Config, error) {
	return Flags{
		PinLimit: conf.RDMAProxyPinLimit,
		Devices:  conf.RDMAProxyDevices,
		CM:       conf.RDMAProxyCM,
		DEVX:     conf.RDMAProxyDEVX,
		Trace:    conf.RDMAProxyTrace,

		NodePinLimit: conf.RDMAProxyNodePinLimit,
		Checkpoint:   conf.RDMAProxyCheckpoint,
		Rules: map[string]string{
			reach.Peers:          conf.RDMAProxyPeers,
			reach.Sources:        conf.RDMAProxySources,
			reach.PKeys:          conf.RDMAProxyPKeys,
			reach.TrafficClasses: conf.RDMAProxyTrafficClasses,
			reach.ServiceLevels:  conf.RDMAProxyServiceLevels,
			reach.Strict:         strconv.FormatBool(conf.RDMAProxyStrict),
			reach.VerbRate:       conf.RDMAProxyVerbRate,
		},
	}.Parse()
}
