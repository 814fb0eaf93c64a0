#!/bin/bash
# Unpacks Debian for arm64 into DIR/tree, and writes DIR/vmlinuz and DIR/initrd. No program of the guest's runs here.
#
# Usage: image.sh MIRROR DIR
set -euo pipefail
mirror=$1 dir=$2 tree=$2/tree
keyring=/usr/share/keyrings/debian-archive-trixie-automatic.gpg
[ -e $keyring ] || keyring=/usr/share/keyrings/debian-archive-keyring.gpg
release=$(curl -fsSL "${mirror%/}/dists/trixie-backports/main/binary-arm64/Packages.xz" | xz -d |
	sed -En 's/^Package: linux-binary-(7\.3\..*[0-9]-arm64)$/\1/p' | sort -V | tail -1)
packages=(
	base-files bash dash coreutils grep sed util-linux mount procps busybox-static kmod iproute2 runc
	ibverbs-providers ibverbs-utils rdmacm-utils perftest libibverbs-dev librdmacm-dev libc6-dev
	linux-{base,binary,modules}-"$release"
)

rm -rf "$dir"
mkdir -p "$dir/initrd.d"/{bin,dev,modules,root}
mmdebstrap --quiet --mode=root --variant=extract --architectures=arm64 --keyring=$keyring "${packages[@]/#/--include=}" \
	trixie "$tree" "deb $mirror trixie main" "deb $mirror trixie-backports main"
cp "$(find "$tree" -name 'vmlinuz*' -type f | head -1)" "$dir/vmlinuz"
rm -rf "$tree/usr/lib/modules/$release"/kernel/{sound,drivers/{gpu,media,iio,usb,net/wireless}}
depmod -b "$tree" "$release"

cd "$dir/initrd.d"
cp "$tree/usr/bin/busybox" bin/
n=10
for module in $(modprobe -d "$tree" -S "$release" -aD virtio_pci virtio_blk ext4 | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
	n=$((n + 1))
	xz -dcf "$module" >modules/$n.ko
done
cat >init <<-'INIT'
	#!/bin/busybox sh
	for module in /modules/*.ko; do /bin/busybox insmod $module; done
	/bin/busybox mount -t devtmpfs dev /dev
	/bin/busybox mount -t ext4 /dev/vda /root
	exec /bin/busybox switch_root /root /opt/lab/init
INIT
chmod +x init
find . | cpio --quiet -o -H newc >../initrd.new
mv ../initrd.new ../initrd
