//go:build rdmahooks

package config

import (
	"strconv"

	runsc "gvisor.dev/gvisor/runsc/config"
)

// FromRunsc parses the proxy's part of runsc's configuration.
func FromRunsc(conf *runsc.Config) (Config, error) {
	return Flags{
		PinLimit:    conf.RDMAProxyPinLimit,
		Devices:     conf.RDMAProxyDevices,
		CM:          conf.RDMAProxyCM,
		DEVX:        string(conf.RDMAProxyDEVXMode),
		AllowBypass: conf.RDMAProxyAllowBypass,
		ODP:         conf.RDMAProxyODP,
		Trace:       conf.RDMAProxyTrace,

		NodePinLimit: conf.RDMAProxyNodePinLimit,
		Checkpoint:   conf.RDMAProxyCheckpoint,

		Peers:          conf.RDMAProxyPeers,
		Sources:        conf.RDMAProxySources,
		PKeys:          conf.RDMAProxyPKeys,
		TrafficClasses: conf.RDMAProxyTrafficClasses,
		ServiceLevels:  conf.RDMAProxyServiceLevels,
		Strict:         strconv.FormatBool(conf.RDMAProxyStrict),
		VerbRate:       conf.RDMAProxyVerbRate,
		Given:          conf.IsFlagExplicitlySet,
	}.Parse()
}
