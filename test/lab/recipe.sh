#!/bin/bash
# Builds the lab's image. Runs as root. Any change to this file makes a new image.
#
# Usage: recipe.sh DIR MIRROR
#
# DIR/tree/               Debian 13; QEMU and promtool run from here on the host
# DIR/disk.img            the same tree, as the guest's root disk
# DIR/kernels/SERIES/     vmlinuz, initrd, and the UAPI headers in include/
set -euo pipefail

dir=$1 mirror=$2
tree=$dir/tree

packages=(
	# The machine.
	qemu-system-x86 busybox-static kmod procps psmisc util-linux mount hostname libcap2-bin
	iproute2 iputils-ping ethtool iptables nftables conntrack netbase
	# RDMA software.
	rdma-core ibverbs-providers ibverbs-utils rdmacm-utils perftest python3-pyverbs
	libfabric-bin ucx-utils qperf openmpi-bin python3-mpi4py
	# Containers.
	runc containerd containernetworking-plugins docker.io docker-cli
	# Test clients and diagnosis.
	gcc make libc6-dev libibverbs-dev librdmacm-dev promtool
	strace linux-perf tcpdump socat curl jq openssl xz-utils less
)

# Debian 12 ships the key of Debian 13 beside its merged keyring.
keyring=/usr/share/keyrings/debian-archive-trixie-automatic.gpg
[ -e $keyring ] || keyring=/usr/share/keyrings/debian-archive-keyring.gpg

mmdebstrap --mode=root --variant=apt --architectures=amd64 --skip=cleanup/apt/lists \
	--keyring=$keyring --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/man/*/*.gz' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include="${packages[*]}" \
	--customize-hook="echo 'deb $mirror trixie-backports main' >>\"\$1/etc/apt/sources.list\"" \
	trixie "$tree" "deb $mirror trixie main"
chroot "$tree" apt-get -qq update

# unpack DEST PACKAGE... extracts packages without running their scripts, which
# would want to build an initramfs.
unpack() {
	local dest=$1 deb
	shift
	chroot "$tree" sh -c 'cd /tmp && apt-get -qq -o APT::Sandbox::User=root download "$@"' - "$@"
	mkdir -p "$dest"
	for deb in "$tree"/tmp/*.deb; do
		dpkg-deb -x "$deb" "$dest"
		rm "$deb"
	done
}

# newest PREFIX SERIES prints the latest kernel release of a series.
newest() {
	chroot "$tree" apt-cache pkgnames "$1$2." | sed -n "s/^$1\(.*deb13-amd64\)\$/\1/p" | sort -V | tail -1 | grep . ||
		{ echo "the mirror has no kernel $2" >&2; return 1; }
}

# The initrd mounts the root disk and the payload disk, which holds the real init.
make_initrd() {
	local release=$1 out=$2 stage=$dir/initrd module n=10
	mkdir -p "$stage"/{bin,dev,modules,root}
	cp "$tree/usr/bin/busybox" "$stage/bin/"
	for module in $(chroot "$tree" modprobe -S "$release" -aD virtio_pci virtio_blk ext4 |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		n=$((n + 1))
		xz -dcf "$tree/$module" >"$stage/modules/$n.ko"
	done
	cat >"$stage/init" <<-'INIT'
		#!/bin/busybox sh
		for module in /modules/*.ko; do /bin/busybox insmod $module; done
		/bin/busybox mount -t devtmpfs dev /dev
		/bin/busybox mount -t ext4 -o noatime /dev/vda /root
		/bin/busybox mount -t ext4 -o noatime /dev/vdb /root/opt/lab
		exec /bin/busybox switch_root /root /opt/lab/init
	INIT
	chmod +x "$stage/init"
	(cd "$stage" && find . | bin/busybox cpio -o -H newc) >"$out"
	rm -r "$stage"
}

# add_kernel SERIES SUITE RELEASE PACKAGE...
add_kernel() {
	local series=$1 suite=$2 release=$3 out=$dir/kernels/$1 stage=$dir/kernel
	shift 3
	echo "adding kernel $release"
	unpack "$stage" "$@" "linux-libc-dev/$suite"
	mkdir -p "$out" "$tree/usr/lib/modules"
	cp "$(find "$stage" -name 'vmlinuz*' -type f | head -1)" "$out/vmlinuz"
	cp -rL "$stage/usr/include" "$out/include"
	cp -r "$out/include/x86_64-linux-gnu/asm" "$out/include/"
	rm -r "$out"/include/*-linux-*
	rm -rf "$stage/usr/lib/modules/$release"/kernel/{sound,drivers/{gpu,media,iio,usb,net/wireless}}
	mv "$stage/usr/lib/modules/$release" "$tree/usr/lib/modules/"
	rm -r "$stage"
	chroot "$tree" depmod "$release"
	make_initrd "$release" "$out/initrd"
}

release=$(newest linux-image- 6.12)
add_kernel 6.12 trixie "$release" "linux-image-$release"
release=$(newest linux-binary- 7.3)
add_kernel 7.3 trixie-backports "$release" linux-{base,binary,modules}-"$release"

# Debian compresses part of rdma-core's test suite, as it does any documentation.
find "$tree/usr/share/doc/rdma-core/tests" -name '*.gz' -exec gunzip {} +
chroot "$tree" python3 -m compileall -q /usr/share/doc/rdma-core/tests

mkdir -p "$tree/opt/lab"
echo lab >"$tree/etc/hostname"
echo '127.0.0.1 localhost lab' >"$tree/etc/hosts"
: >"$tree/etc/resolv.conf"
rm -rf "$tree"/var/lib/apt/lists/*

echo "writing the disk"
mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d "$tree" "$dir/disk.img" 12G
