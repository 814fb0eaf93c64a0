/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
// A stand-in for NVIDIA's kernel driver, for the lab's guest only. It has the ioctls of release
// 580 by which CUDA takes and keeps memory, and runs no GPU code. Each behaviour names the
// function of NVIDIA's open kernel modules that it follows.
#pragma once
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

enum status {
	OK,
	NO_PERMISSION = 0x1b,
	BAD_ADDRESS = 0x1e,
	BAD_ARGUMENT = 0x1f,
	BAD_CLASS = 0x22,
	BAD_CLIENT = 0x23,
	BAD_HANDLE = 0x33,
	NO_MEMORY = 0x51,
	NOT_SUPPORTED = 0x56,
};

// The members of a request, by their offsets in its struct.
#define U16(p, at) (*(u16 *)((p) + (at)))
#define U32(p, at) (*(u32 *)((p) + (at)))
#define U64(p, at) (*(u64 *)((p) + (at)))

#define NEW(pointer) ((pointer) = kzalloc(sizeof(*(pointer)), GFP_KERNEL | __GFP_NOFAIL))

enum kind { PINNED, SYSTEM, MANAGED, VIDEO, IO, KINDS };

struct memory {
	struct kref references;
	enum kind kind;
	unsigned long count;
	struct page **pages;
	phys_addr_t video;
};

// module.c
extern struct mutex big_lock;
extern struct pci_dev *gpu;
extern char *version;
extern bool mappable_dmabufs;
bool may_map_peers(void);
__poll_t poll_nothing(struct file *file, poll_table *wait);

// memory.c
extern atomic_long_t held_pages[KINDS], host_pages, attachments;
int memory_start(void);
struct memory *memory_allocate(enum kind kind, u64 size);
enum status memory_pin(u64 address, u64 size, bool writable, struct memory **pinned);
struct memory *memory_get(struct memory *memory);
void memory_put(struct memory *memory);
int memory_map(struct memory *memory, struct vm_area_struct *vma);

// manager.c
extern const struct file_operations manager_operations;
struct memory *find_memory(u32 client, u32 handle);

// dmabuf.c
long export_dmabuf(char *request);

// uvm.c
extern const struct file_operations uvm_operations;
