#!/bin/sh
# Checks that `make install` in a fresh clone gives the binaries that are in
# bin/, as real files that work once the clone is gone.
set -eu

cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
installed=$scratch/root/opt/rdma/bin

git clone --quiet "file://$PWD" "$scratch/clone"
env -u SUDO_USER make -s -C "$scratch/clone" install DESTDIR="$scratch/root" PREFIX=/opt/rdma
rm -rf "$scratch/clone"

if find "$installed" -type l | grep .; then
	echo "these should be real files" >&2
	exit 1
fi
tools/dist/install.sh bin "$scratch/ours"
if ! diff -r "$scratch/ours" "$installed"; then
	echo "the clone's binaries differ from bin/; is everything committed?" >&2
	exit 1
fi
"$installed/runsc" --version | grep 'rdmaproxy-.*gvisor-'
"$installed/rdmaproxy-bench" list quick >/dev/null
echo "a clone installs the same binaries"
