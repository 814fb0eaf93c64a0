#!/bin/sh
# Runs its arguments where sysfs has the simulated card. It needs a mount namespace of its own.
set -eu
mount -t tmpfs none /sys/class
mount -t tmpfs none /sys/devices/virtual
card=/sys/devices/virtual/infiniband/sim0
mkdir -p $card/ports/1 /sys/class/infiniband /sys/class/infiniband_verbs
ln -s ../../devices/virtual/infiniband/sim0 /sys/class/infiniband/
node=/sys/devices/virtual/infiniband_verbs/uverbs0
mkdir -p $node
echo 10:237 >$node/dev
echo sim0 >$node/ibdev
echo 6 >/sys/class/infiniband_verbs/abi_version
for name in node_guid board_id fw_ver; do echo simulated >$card/$name; done
echo InfiniBand >$card/ports/1/link_layer
echo '4: ACTIVE' >$card/ports/1/state
mount -t tmpfs none /run
exec "$@"
