#!/bin/sh
# Runs Bazel: the one on PATH, or else conda-forge's, which it first installs.
set -eu

if command -v bazel >/dev/null; then
	exec bazel --batch "$@"
fi

version=$(cat "$(dirname "$0")/../../.bazelversion")
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rdmaproxy-bazel/$version
if ! command -v micromamba >/dev/null; then
	echo "Install Bazel $version (or Bazelisk, as bazel), or micromamba to fetch it with." >&2
	exit 1
fi
if [ ! -e "$prefix/installed" ]; then
	echo "Installing Bazel $version in $prefix" >&2
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "bazel=$version" >&2
	touch "$prefix/installed"
fi
# Without --batch, micromamba would wait for Bazel's server. Go's test cache
# depends on PATH, so that stays as it is.
exec micromamba run --prefix "$prefix" env PATH="$PATH" "$prefix/bin/bazel" --batch "$@"
