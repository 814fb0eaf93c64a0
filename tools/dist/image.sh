#!/bin/bash
# Packs the image of deploy/installer.yaml as `docker save` would, with no engine.
#
# Usage: image.sh BINARIES INSTALLER NAME:TAG ARCH OUT-FILE
set -euo pipefail
binaries=$1 installer=$2 name=$3 arch=$4 out=$5
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

pack() { tar --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 "$@"; }

"$(dirname "$0")/install.sh" "$binaries" "$stage/root/rdmaproxy"
install -m 755 "$installer" "$stage/root/installer"
pack -C "$stage/root" -cf "$stage/layer.tar" installer rdmaproxy
cat >"$stage/config.json" <<-END
	{"os": "linux", "architecture": "$arch", "config": {"Entrypoint": ["/installer"]},
	"rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$stage/layer.tar" | cut -d' ' -f1)"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$stage/manifest.json"
mkdir -p "$(dirname "$out")"
pack -C "$stage" -cf "$out" manifest.json config.json layer.tar
