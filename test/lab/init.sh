#!/bin/bash
# The guest's first process. It sets the machine up, runs the job that the host
# wrote to /opt/lab/job, hands back its exit status, and powers off.

export PATH=/opt/lab/bin:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 RDMA_TEST_LAB=1
trap 'busybox poweroff -fn' EXIT
set -e

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs run /run
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo lab >/proc/sys/kernel/hostname
echo +cpu +cpuset +io +memory +pids +rdma >/sys/fs/cgroup/cgroup.subtree_control
ulimit -l unlimited -n 1048576

# gVisor's memory is shared memory, and gets huge pages only with both of these.
echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled
echo defer >/sys/kernel/mm/transparent_hugepage/defrag

# As current distributions have it.
echo 1048576 >/proc/sys/vm/max_map_count

modprobe -a virtio_console 9pnet_virtio 9p rdma_rxe rdma_ucm
modprobe dummy numdummies=0
modprobe -q kvm_amd || modprobe -q kvm_intel || true
ip link set lo up

add_soft_roce() {
	ip -batch - <<-END
		link add d0 mtu 9000 type dummy
		address add 10.77.0.1/24 dev d0
		link set d0 up
	END
	rdma link add rxe0 type rxe netdev d0
}

# Card N, counted from 0, gets the interface roceN with 10.79.0.N+1 if it is RoCE.
add_cards() {
	[[ ${cards[*]} != *mlx5* ]] || modprobe mlx5_ib
	[[ ${cards[*]} != *efa* ]] || modprobe efa
	local functions n peer interfaces=()
	mapfile -t functions < <(grep -lE '0x(15b3|1d0f)' /sys/bus/pci/devices/*/vendor | sed 's,/vendor$,,')
	for n in "${!cards[@]}"; do
		if [[ ${cards[n]} =~ ^mlx5(-all)?$ ]]; then
			ip link set "$(ls "${functions[n]}/net")" name roce$n mtu 4200 up
			ip address add 10.79.0.$((n + 1))/24 dev roce$n
			interfaces[n]=$(</sys/class/net/roce$n/address)
		fi
	done
	# The cards carry no Ethernet frames, and so no ARP.
	for n in "${!interfaces[@]}"; do
		for peer in "${!interfaces[@]}"; do
			echo neighbour add 10.79.0.$((peer + 1)) lladdr "${interfaces[peer]}" dev roce$n
		done
	done | ip -batch -
	until [ "$(cat /sys/class/infiniband/*/ports/1/state | grep -c ACTIVE)" = ${#cards[@]} ]; do
		((SECONDS < 120)) || { echo "a card's port is not active" && false; }
		sleep 0.1
	done
	RDMA_TEST_DEVICE=$(ls "${functions[0]}/infiniband")
	export RDMA_TEST_DEVICE
}

add_gpu() {
	insmod /opt/lab/standin.ko NVreg_RegistryDwords=PeerMappingOverride=1
	mknod -m 666 /dev/nvidiactl c 195 255
	mknod -m 666 /dev/nvidia0 c 195 0
	mknod -m 666 /dev/nvidia-uvm c "$(sed -n 's/ nvidia-uvm$//p' /proc/devices)" 0
}

share() {
	mkdir -p "$2"
	mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=mmap "$1" "$2"
}
share run /run/lab

# Defines job(), cards, interactive and systemd. It also mounts the other shares.
cards=()
. /opt/lab/job
if [ ${#cards[@]} = 0 ]; then add_soft_roce; else add_cards; fi
if [ -e /opt/lab/standin.ko ]; then add_gpu; fi

run_job() {
	set +e
	: >/run/lab/booted
	if $interactive; then
		export -f job
		setsid --ctty --wait bash -c job <>/dev/hvc0 >&0 2>&0
		status=$?
	else
		# A pipe, since a sandbox overwrites what others wrote to a regular file.
		mkfifo /run/output
		port=(/dev/vport*p1)
		cat /run/output >"${port[0]}" &
		relay=$!
		(job) </dev/null &>/run/output
		status=$?
		# A daemon that the job left behind may keep the pipe open.
		for _ in {1..30}; do
			kill -0 $relay 2>/dev/null || break
			sleep 0.1
		done
	fi
	echo $status >/run/lab/status
}

if $systemd; then
	mkdir -p /run/systemd/system
	printf '[Unit]\nDefaultDependencies=no\n' >/run/systemd/system/lab.target
	(
		trap 'busybox poweroff -fn' EXIT
		until systemctl --quiet is-active lab.target 2>/dev/null; do sleep 0.5; done
		run_job
	) &
	exec /usr/lib/systemd/systemd --unit=lab.target
fi
run_job
