"""Prints "WHAT<tab>VALUE" for all that sysfs and netlink tell of the RDMA devices.

A value is a file's contents, where a link leads, or an errno.
"""

import errno
import glob
import json
import os
import subprocess
from typing import Any

seen: set[str] = set()


def show(path: str) -> None:
    try:
        if os.path.isdir(path):
            value = os.path.realpath(path)
        else:
            with open(path, "rb") as file:
                value = repr(file.read(4096))
    except OSError as error:
        value = errno.errorcode[error.errno]
    print(f"{path}\t{value}")


def walk(directory: str, deep: bool) -> None:
    """Shows a directory's entries, and with deep those of its own directories."""
    directory = os.path.realpath(directory)
    if directory in seen:
        return
    seen.add(directory)
    for entry in os.scandir(directory):
        show(entry.path)
        if deep and entry.is_dir(follow_symlinks=False):
            walk(entry.path, deep)


def walk_pci(function: str) -> None:
    """Goes up from a PCI function, and finds each by its bus as NCCL and NVSHMEM do."""
    while (address := os.path.basename(function)).count(":") == 2:
        walk(function, deep=False)
        bus = "/sys/class/pci_bus/" + address[:7]
        for path in (f"{bus}/../../{address}", f"{bus}/device/{address}", "/sys/bus/pci/devices/" + address):
            show(path)
        function = os.path.dirname(function)


def flatten(name: str, value: Any) -> None:
    if isinstance(value, dict):
        for key, member in value.items():
            flatten(f"{name} {key}", member)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for member in value:
            label = " ".join(str(member[key]) for key in ("ifname", "local", "dst") if key in member)
            flatten(f"{name} [{label}]", member)
    else:
        print(f"{name}\t{value}")


def ask(command: str) -> None:
    flatten(command, json.loads(subprocess.check_output(command.split())))


def main() -> None:
    for device in glob.glob("/sys/class/infiniband/*"):
        show(device)
        walk(device, deep=True)
        walk_pci(os.path.realpath(device + "/device"))
        for interface in glob.glob(device + "/device/net/*"):
            name = os.path.basename(interface)
            show("/sys/class/net/" + name)
            walk(interface, deep=False)
            ask("ip -j address show dev " + name)
            ask("ip -j -4 route show dev " + name)
    for node in glob.glob("/sys/class/infiniband_verbs/uverbs*") + ["/sys/class/misc/rdma_cm"]:
        show(node)
        walk(node, deep=True)
    for path in (
        "class/infiniband_verbs/abi_version", "class/infiniband_mad", "kernel/mm/memory_peers/nv_mem/version",
        "module/nvidia_peermem/version", "module/ib_uverbs", "module/mlx5_core/version", "module/efa/version",
        "devices/system/node/node0/cpumap", "devices/system/node/online", "devices/system/cpu/online",
    ):
        show("/sys/" + path)
    for command in ("rdma -j -d dev", "rdma -j -d link"):
        ask(command)
    print("rdma system\t" + subprocess.check_output(["rdma", "system"], text=True).strip())
    with open("/proc/kallsyms", encoding="ascii") as symbols:
        print("/proc/kallsyms has dma-buf\t" + str(any("ib_umem_dmabuf_get" in line for line in symbols)))


if __name__ == "__main__":
    main()
