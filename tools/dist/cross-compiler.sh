#!/bin/sh
# Installs Debian's C compiler for an architecture, if the sidecars need one.
#
# Usage: cross-compiler.sh amd64|arm64
set -eu

case $1 in
amd64) machine=x86_64 ;;
arm64) machine=aarch64 ;;
*) echo "gVisor runs on amd64 and arm64, not on $1" >&2; exit 1 ;;
esac
if [ "$(uname -m)" = $machine ] || printenv "CC_$1" >/dev/null || command -v $machine-linux-gnu-gcc >/dev/null; then
	exit 0
fi
if ! command -v apt-get >/dev/null; then
	echo "install $machine-linux-gnu-gcc, or name another C compiler in CC_$1" >&2
	exit 1
fi
packages="gcc-$(echo $machine | tr _ -)-linux-gnu libc6-dev-$1-cross"
echo "installing $packages" >&2
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get -qq update
# shellcheck disable=SC2086
$sudo apt-get -qq install --no-install-recommends $packages >/dev/null
