// Package boot ties rdmaproxy's devices to the hooks in the Sentry.
package boot
