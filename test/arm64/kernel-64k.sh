#!/bin/bash
# Builds Debian's source of Linux 7.3 for 64 KiB pages, since Debian has no such kernel. All that
# the guest needs is built in.
#
# Usage: kernel-64k.sh MIRROR FILE
set -euo pipefail
mirror=${1%/} output=$2
options=(
	ARM64_64K_PAGES ARM64_VA_BITS_48 HIGH_RES_TIMERS NO_HZ_IDLE
	SERIAL_AMBA_PL011{,_CONSOLE} PCI PCI_HOST_GENERIC VIRTIO_{MENU,PCI,BLK} BLK_DEV
	BINFMT_{ELF,SCRIPT} EXT4_FS DEVTMPFS TMPFS{,_XATTR} INOTIFY_USER SYSVIPC POSIX_MQUEUE
	NUMA SWAP TRANSPARENT_HUGEPAGE HUGETLBFS CROSS_MEMORY_ATTACH USERFAULTFD SECCOMP BPF_SYSCALL {UTS,IPC,USER,PID,NET}_NS
	CGROUPS MEMCG CPUSETS CFS_BANDWIDTH FAIR_GROUP_SCHED BLK_CGROUP CGROUP_{SCHED,PIDS,RDMA,BPF,HUGETLB}
	NET UNIX PACKET INET INET_DIAG IPV6 NETDEVICES NET_CORE DUMMY VETH
	INFINIBAND{,_USER_ACCESS,_ADDR_TRANS,_ON_DEMAND_PAGING} RDMA_RXE
)

if ! hash flex bison bc 2>/dev/null; then
	apt-get -qq update
	apt-get -qq install --no-install-recommends flex bison bc >/dev/null
fi
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
package=$(curl -fsSL "$mirror/dists/trixie-backports/main/binary-arm64/Packages.xz" | xz -d |
	sed -En 's/^Filename: (.*linux-source-7\.3_.*)/\1/p' | sort -V | tail -1)
curl -fsSL -o "$work/source.deb" "$mirror/$package"
dpkg-deb --fsys-tarfile "$work/source.deb" | tar -xO ./usr/src/linux-source-7.3.tar.xz | tar -xJ -C "$work" --strip-components=1

printf 'CONFIG_%s=y\n' "${options[@]}" >"$work/wanted"
export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
make -s -C "$work" KCONFIG_ALLCONFIG=wanted allnoconfig
if grep -vxFf "$work/.config" "$work/wanted" >&2; then
	echo "this kernel's configuration has dropped those options" >&2
	exit 1
fi
make -s -C "$work" -j"$(nproc)" Image
mv "$work/arch/arm64/boot/Image" "$output"
