#!/bin/bash
# Boots an emulated arm64 guest with the binaries in BIN, and runs init.sh there. It needs root.
#
# Usage: run.sh BIN PAGE_KIB
set -euo pipefail
bin=$1 page_kib=$2 here=$(dirname "$0")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdmaproxy-lab
image=$cache/arm64-$(sha256sum <"$here/image.sh" | cut -c-12)
tree=$image/tree lab=$image/tree/opt/lab

if ! hash qemu-system-aarch64 mmdebstrap depmod cpio curl mke2fs 2>/dev/null; then
	apt-get -qq update
	apt-get -qq install --no-install-recommends qemu-system-arm mmdebstrap debian-archive-keyring kmod cpio curl e2fsprogs xz-utils >/dev/null
fi
mirror=${LAB_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')}
[ -e "$image/initrd" ] || "$here/image.sh" "$mirror" "$image"
case $page_kib in
4) boot=(-kernel "$image/vmlinuz" -initrd "$image/initrd") ;;
64)
	kernel=$cache/arm64-64k-$(sha256sum <"$here/kernel-64k.sh" | cut -c-12)
	[ -e "$kernel" ] || "$here/kernel-64k.sh" "$mirror" "$kernel"
	boot=(-kernel "$kernel")
	;;
*)
	echo "a page has 4 or 64 KiB, not $page_kib" >&2
	exit 2
	;;
esac

rm -rf "$lab"
mkdir -p "$lab/clients"
cp -r "$bin" "$lab/bin"
cp "$here/init.sh" "$lab/init"
for package in rdma paging; do
	GOARCH=arm64 go test -c -trimpath -ldflags=-s -tags lab -o "$lab/$package.test" "./test/$package"
done
for source in test/clients/{pin,peer,cm_peer}.c test/paging/testdata/clients/paged.c; do
	aarch64-linux-gnu-gcc -O1 -DPAGE_BYTES=$((page_kib << 10)) --sysroot="$tree" -Itest/clients -o "$lab/clients/$(basename "$source" .c)" "$source" \
		-L"$tree/usr/lib/aarch64-linux-gnu" -Wl,-rpath-link,"$tree/usr/lib/aarch64-linux-gnu" -libverbs -lrdmacm
done

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mke2fs -q -t ext4 -d "$tree" "$work/disk" 4G >/dev/null
timeout 1h qemu-system-aarch64 -machine virt -cpu neoverse-n1 -accel tcg,thread=multi -smp 2 -m 4096 \
	-nodefaults -no-reboot -display none -nic none -serial stdio \
	"${boot[@]}" -append 'console=ttyAMA0 loglevel=4 panic=-1 mitigations=off root=/dev/vda rw init=/opt/lab/init' \
	-drive "if=virtio,format=raw,cache=unsafe,file=$work/disk" </dev/null | tee "$work/console"
grep -q '^arm64 has passed' "$work/console"
