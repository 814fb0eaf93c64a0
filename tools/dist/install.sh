#!/bin/sh
# Copies the binaries from one directory to another.
#
# Usage: install.sh FROM TO
set -eu

from=$1 to=$2
programs="runsc containerd-shim-runsc-v1 rdmaproxy-bench"

for name in $programs gvisor-bin/gvisor_sentry; do
	[ -f "$from/$name" ] || { echo "$from/$name is missing; run 'make build' first" >&2; exit 1; }
done

# put replaces a file in one step, so that a container can start meanwhile.
put() {
	install -m 755 "$1" "$2.new"
	mv -fT "$2.new" "$2"
}

# The Sentry starts as another user, who must be able to reach it.
umask 022
mkdir -p "$to/gvisor-bin"
for sidecar in "$from"/gvisor-bin/*; do
	put "$sidecar" "$to/gvisor-bin/${sidecar##*/}"
done
for name in $programs; do
	put "$from/$name" "$to/$name"
done
