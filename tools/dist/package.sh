#!/bin/bash
# Packs built binaries. The same input gives the same bytes.
#
# Usage: package.sh deb|tar BINARIES VERSION ARCH OUT-DIR
#
# SOURCE_DATE_EPOCH dates the files, and DEB_COMPRESSION is as in dpkg-deb -Z.
set -euo pipefail

kind=$1 binaries=$2 version=$3 arch=$4 out=$5
root=$(cd "$(dirname "$0")/../.." && pwd)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2>/dev/null || date +%s)}

umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"
mkdir -p "$out"

# stage_prefix fills a directory as `make install` does, and adds the manual.
stage_prefix() {
	local doc=$1/share/doc/rdmaproxy path
	"$root/tools/dist/install.sh" "$binaries" "$1/bin"
	mkdir -p "$doc"
	for path in LICENSE README.md docs deploy; do
		if [ -e "$root/$path" ]; then
			tar -C "$root" --exclude='*.go' --mode=u=rwX,go=rX -c "$path" | tar -C "$doc" --no-same-owner -x
		fi
	done
}

case $kind in
tar)
	name=rdmaproxy-$version-linux-$arch
	stage_prefix "$stage/$name"
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$name" |
		gzip -n >"$out/$name.tar.gz"
	;;
deb)
	stage_prefix "$stage/usr"
	mv "$stage"/usr/share/doc/rdmaproxy/{LICENSE,copyright}
	mkdir "$stage/DEBIAN"
	cat >"$stage/DEBIAN/control" <<-END
		Package: rdmaproxy
		Version: $version
		Architecture: $arch
		Maintainer: The rdmaproxy project
		Installed-Size: $(du -sk --apparent-size "$stage/usr" | cut -f1)
		Section: admin
		Priority: optional
		Provides: runsc
		Conflicts: runsc
		Replaces: runsc
		Recommends: rdma-core, ibverbs-utils
		Suggests: perftest, runc
		Description: gVisor container runtime with RDMA
		 runsc and its containerd shim, built with a proxy that lets sandboxed
		 programs use the host's RDMA devices, and a benchmark against runc.
	END
	find "$stage" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
	dpkg-deb --root-owner-group -Z"${DEB_COMPRESSION:-gzip}" --build "$stage" "$out/rdmaproxy_${version}_$arch.deb" >/dev/null
	;;
*)
	echo "usage: package.sh deb|tar BINARIES VERSION ARCH OUT-DIR" >&2
	exit 2
	;;
esac
