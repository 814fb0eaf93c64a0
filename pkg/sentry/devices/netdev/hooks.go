//go:build rdmahooks

package netdev

import "gvisor.dev/gvisor/pkg/sentry/socket"

// InstallHooks makes SIOCGIFADDR work as on Linux. It must be called before any
// task runs.
func InstallHooks() { socket.GetInterfaceAddr = GetInterfaceAddr }
