#!/bin/bash
# The arm64 guest's first process. It runs the main job, the pin limits and on-demand paging on Soft-RoCE.
export PATH=/opt/lab/bin:/usr/sbin:/usr/bin HOME=/root
trap 'busybox poweroff -fn' EXIT
set -e

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs run /run
mount -t devtmpfs dev /dev
mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled
echo defer >/sys/kernel/mm/transparent_hugepage/defrag
ulimit -l unlimited -n 1048576

[ ! -e /proc/modules ] || modprobe -a rdma_rxe rdma_ucm dummy
ip -batch - <<-END
	link set lo up
	link add d0 mtu 9000 type dummy
	address add 10.77.0.1/24 dev d0
	link set d0 up
END
rdma link add rxe0 type rxe netdev d0

echo "$(uname -srm), with $(grep -m1 KernelPageSize /proc/self/smaps | tr -s ' ')"
/opt/lab/rdma.test -test.v -test.run '^Test(Programs|Transfers|OverreachIsRefused|Budget|ProcessLimits)$' </dev/null
RDMA_TEST_LAB=1 /opt/lab/paging.test -test.v -test.run 'Follow/systrap' </dev/null
echo 'arm64 has passed'
