#!/bin/bash
# Builds the lab's image. Runs as root. Any change to this file makes a new image.
#
# Usage: recipe.sh DIR MIRROR
#
# DIR/tree/               Debian 13; QEMU and promtool run from here on the host
# DIR/disk.img            the same tree, as the guest's root disk
# DIR/kernels/SERIES/     vmlinuz, initrd, and the UAPI headers in include/;
#                         kit says where in the tree modules are built for it
# DIR/firmware.o          the layouts of the cards' commands, as debugging information
set -euo pipefail

dir=$1 mirror=$2
tree=$dir/tree

packages=(
	# The machine.
	busybox-static kmod procps psmisc util-linux mount hostname libcap2-bin
	iproute2 iputils-ping ethtool iptables nftables conntrack netbase
	# RDMA software.
	rdma-core ibverbs-providers ibverbs-utils rdmacm-utils perftest python3-pyverbs python3-scapy
	libfabric-bin ucx-utils qperf openmpi-bin python3-mpi4py mpich libmpich-dev librte-eal25
	infiniband-diags pciutils hwloc-nox numactl
	# Containers.
	runc containerd containernetworking-plugins docker.io docker-cli podman uidmap systemd
	# Test clients and diagnosis.
	gcc make libc6-dev libibverbs-dev librdmacm-dev libucx-dev promtool
	strace linux-perf tcpdump socat curl jq openssl xz-utils less erofs-utils
)

# Debian 12 ships the key of Debian 13 beside its merged keyring.
keyring=/usr/share/keyrings/debian-archive-trixie-automatic.gpg
[ -e $keyring ] || keyring=/usr/share/keyrings/debian-archive-keyring.gpg

mmdebstrap --mode=root --variant=apt --architectures=amd64 --skip=cleanup/apt/lists \
	--keyring=$keyring --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/man/*/*.gz' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include="${packages[*]}" \
	trixie "$tree" "deb $mirror trixie main"
printf "deb $mirror %s main\n" trixie-backports bookworm >>"$tree/etc/apt/sources.list"
chroot "$tree" apt-get -qq update
# The cards need vfio-user, which came with QEMU 10.1.
DEBIAN_FRONTEND=noninteractive chroot "$tree" apt-get -qq -o APT::Sandbox::User=root \
	-o Dpkg::Use-Pty=0 --no-install-recommends -t trixie-backports install qemu-system-x86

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
	chroot "$tree" apt-cache pkgnames "$1$2." | sed -En "s/^$1(.*[0-9]-amd64)\$/\1/p" | sort -V | tail -1 | grep . ||
		{ echo "the mirror has no kernel $2" >&2; return 1; }
}

# The initrd mounts the root disk and the payload disk, which holds the real init.
make_initrd() {
	local release=$1 out=$2 stage=$dir/initrd module n=10
	mkdir -p "$stage"/{bin,dev,modules,root}
	cp "$tree/usr/bin/busybox" "$stage/bin/"
	for module in $(chroot "$tree" modprobe -S "$release" -aD virtio_pci virtio_blk crc32c ext4 |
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
	# Debian 12's packages still use /lib.
	[ ! -d "$stage/lib" ] || cp -rl "$stage/lib" "$stage/usr/"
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

# describe_firmware DIR... has the compiler lay out the drivers' own headers.
describe_firmware() {
	# EFA's headers want this one only for their macros.
	install -D /dev/null "$1/linux/bitfield.h"
	gcc -c -g -fno-eliminate-unused-debug-types "${@/#/-I}" -o "$dir/firmware.o" -x c - <<-'SOURCE'
		typedef unsigned char u8;
		typedef unsigned short u16;
		typedef unsigned int u32;
		typedef unsigned long long u64;
		#define BIT(n) (1ULL << (n))
		#define BIT_ULL BIT
		#define DECLARE_FLEX_ARRAY(type, name) type name[0]
		#include "mlx5_ifc.h"
		#include "efa_common_defs.h"
		#include "efa_admin_defs.h"
		#include "efa_admin_cmds_defs.h"
		#include "efa_io_defs.h"
	SOURCE
}

# add_efa SERIES RELEASE builds the EFA driver, which Debian leaves out, from
# the kernel's own source.
add_efa() {
	local series=$1 release=$2 base=${2%-amd64} stage=$dir/kernel
	local kit=("linux-headers-$release" "linux-headers-$base-common" "linux-kbuild-$base")
	unpack "$stage" "${kit[@]}" "linux-source-$series"
	mkdir "$stage/efa"
	xz -dc -T0 "$stage/usr/src/linux-source-$series.tar.xz" |
		tar -x -C "$stage/efa" --strip-components=5 "linux-source-$series/drivers/infiniband/hw/efa"
	[ -e "$dir/firmware.o" ] || describe_firmware "$stage/usr/src/${kit[1]}/include/linux/mlx5" "$stage/efa"
	mv "$stage"/usr/src/linux-headers-* "$stage/efa" "$tree/usr/src/"
	mv "$stage/usr/lib/${kit[2]}" "$tree/usr/lib/"
	unshare --mount --mount-proc="$tree/proc" chroot "$tree" make -s -j"$(nproc)" -C "/usr/src/${kit[0]}" \
		M=/usr/src/efa CONFIG_INFINIBAND_EFA=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
	install -D -m644 -t "$tree/usr/lib/modules/$release/extra" "$tree/usr/src/efa/efa.ko"
	rm -r "$stage" "$tree/usr/src/efa"
	echo "/usr/src/${kit[0]}" >"$dir/kernels/$series/kit"
	chroot "$tree" depmod "$release"
}

release=$(newest linux-image- 6.12)
add_kernel 6.12 trixie "$release" "linux-image-$release"
add_efa 6.12 "$release"
release=$(newest linux-binary- 7.3)
add_kernel 7.3 trixie-backports "$release" linux-{base,binary,modules}-"$release"
add_efa 7.3 "$release"
release=$(newest linux-image- 6.1)
add_kernel 6.1 bookworm "$release" "linux-image-$release"

# Debian compresses part of rdma-core's test suite, as it does any documentation.
find "$tree/usr/share/doc/rdma-core/tests" -name '*.gz' -exec gunzip {} +
chroot "$tree" python3 -m compileall -q /usr/share/doc/rdma-core/tests

mkdir -p "$tree/opt/lab"
echo lab >"$tree/etc/hostname"
echo '127.0.0.1 localhost lab' >"$tree/etc/hosts"
: >"$tree/etc/resolv.conf"
rm -rf "$tree"/var/lib/apt/lists/* "$tree"/var/cache/apt/archives/*.deb

echo "writing the disk"
mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d "$tree" "$dir/disk.img" 12G
