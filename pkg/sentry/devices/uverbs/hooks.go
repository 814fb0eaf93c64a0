//go:build rdmahooks

package uverbs

import "gvisor.dev/gvisor/pkg/sentry/mm"

var _ mm.DriverFile = (*mapping)(nil)
