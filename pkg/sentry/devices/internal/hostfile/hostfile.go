// Package hostfile has what the files of uverbs and rdma_cm have in common.
package hostfile

import (
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// Options returns the options of a file that has no offset, and cannot be spliced into.
func Options() *vfs.FileDescriptionOptions {
	return &vfs.FileDescriptionOptions{UseDentryMetadata: true, DenyPRead: true, DenyPWrite: true, DenySpliceIn: true, SpecialFile: true}
}

// MayWrite serves the purpose of Linux's ib_safe_file_access: a privileged
// program must not be tricked into writing a command to a file that it
// inherited. Linux also turns away the opener's children.
func MayWrite(writer, opener *auth.Credentials) bool {
	return writer.EffectiveKUID == opener.EffectiveKUID && writer.EffectiveKGID == opener.EffectiveKGID &&
		writer.EffectiveCaps == opener.EffectiveCaps && writer.UserNamespace == opener.UserNamespace
}
