//go:build rdmahooks

package config

import runsc "gvisor.dev/gvisor/runsc/config"

// FromRunsc parses the proxy's part of runsc's configuration.
func FromRunsc(conf *runsc.Config) (Config, error) {
	return Flags{
		PinLimit: conf.RDMAProxyPinLimit,
		Devices:  conf.RDMAProxyDevices,
		CM:       conf.RDMAProxyCM,
		DEVX:     conf.RDMAProxyDEVX,
		Trace:    conf.RDMAProxyTrace,
	}.Parse()
}
