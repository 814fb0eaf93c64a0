// SPDX-License-Identifier: GPL-2.0-only OR MIT
// /dev/nvidia-uvm: the GPU's own address space, and managed memory. There is one GPU.
#include "standin.h"

enum command {
	INITIALIZE = 0x30000001,
	MAP_EXTERNAL_ALLOCATION = 33,
	FREE = 34,
	UNMAP_EXTERNAL = 66,
	ALLOC_SEMAPHORE_POOL = 68,
	CREATE_EXTERNAL_RANGE = 73,
};

struct extent {
	struct list_head all;
	u64 start, end;
	struct memory *memory;
};

// Each mapping lies in one of the ranges.
struct space {
	bool initialized;
	struct list_head ranges, mappings;
};

static void add_extent(struct list_head *list, u64 start, u64 end, struct memory *memory)
{
	struct extent *range;

	*NEW(range) = (struct extent){.start = start, .end = end, .memory = memory};
	list_add(&range->all, list);
}

// Follows uvm_unmap_external_in_range: both ends of a mapping that is split keep its duplicate.
static void cut(struct list_head *list, u64 start, u64 end)
{
	struct extent *range, *next;

	list_for_each_entry_safe(range, next, list, all) {
		if (range->end <= start || end <= range->start)
			continue;
		if (range->start < start)
			add_extent(list, range->start, start, memory_get(range->memory));
		if (end < range->end)
			add_extent(list, end, range->end, memory_get(range->memory));
		list_del(&range->all);
		memory_put(range->memory);
		kfree(range);
	}
}

static struct extent *overlapping(struct list_head *list, u64 start, u64 end)
{
	struct extent *range;

	list_for_each_entry(range, list, all)
		if (range->start < end && start < range->end)
			return range;
	return NULL;
}

static enum status answer(struct space *space, enum command command, char *p)
{
	u64 start = U64(p, 0), end = start + U64(p, 8);
	struct extent *range = overlapping(&space->ranges, start, end);
	struct memory *memory = NULL;

	if (command == INITIALIZE) {
		space->initialized = true;
		return OK;
	}
	if (!space->initialized || end <= start || !PAGE_ALIGNED(start | end))
		return BAD_ADDRESS;
	if (command == CREATE_EXTERNAL_RANGE || command == ALLOC_SEMAPHORE_POOL) {
		if (range)
			return BAD_ADDRESS;
		if (command == ALLOC_SEMAPHORE_POOL && !(memory = memory_allocate(SYSTEM, end - start)))
			return NO_MEMORY;
		add_extent(&space->ranges, start, end, memory);
		return OK;
	}
	if (!range || start < range->start || range->end < end || (command == FREE && (start != range->start || end != range->end)))
		return BAD_ADDRESS;
	if (command == MAP_EXTERNAL_ALLOCATION && !(memory = memory_get(find_memory(U32(p, 9252), U32(p, 9256)))))
		return BAD_HANDLE;
	cut(&space->mappings, start, end);
	if (memory)
		add_extent(&space->mappings, start, end, memory);
	if (command == FREE)
		cut(&space->ranges, start, end);
	return OK;
}

static long uvm_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	static const struct { enum command command; size_t status; } known[] = {
		{INITIALIZE, 8}, {MAP_EXTERNAL_ALLOCATION, 9260}, {FREE, 16}, {UNMAP_EXTERNAL, 32},
		{ALLOC_SEMAPHORE_POOL, 9240}, {CREATE_EXTERNAL_RANGE, 16},
	};
	enum status status = OK;

	for (int i = 0; i < ARRAY_SIZE(known); i++) {
		if (known[i].command != command)
			continue;
		char *request = memdup_user((void __user *)address, max(known[i].status, 16UL));

		if (IS_ERR(request))
			return PTR_ERR(request);
		scoped_guard(mutex, &big_lock)
			status = answer(file->private_data, command, request);
		kfree(request);
		return put_user(status, (u32 __user *)(address + known[i].status));
	}
	return -ENOSYS;
}

static void managed_open(struct vm_area_struct *vma)
{
	memory_get(vma->vm_private_data);
}

static void managed_close(struct vm_area_struct *vma)
{
	memory_put(vma->vm_private_data);
}

static vm_fault_t managed_fault(struct vm_fault *fault)
{
	struct memory *memory = fault->vma->vm_private_data;

	// The offset is the address, and a new mapping may have been split since.
	fault->page = memory->pages[fault->pgoff % memory->count];
	get_page(fault->page);
	return 0;
}

static const struct vm_operations_struct managed_operations = {.open = managed_open, .close = managed_close, .fault = managed_fault};

// Follows uvm_mmap. The driver may move all of the range to the host at any time, and this one
// does so at once.
static int uvm_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (!READ_ONCE(((struct space *)file->private_data)->initialized))
		return -EBADFD;
	if (vma->vm_start != vma->vm_pgoff << PAGE_SHIFT || !(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	vma->vm_private_data = memory_allocate(MANAGED, vma->vm_end - vma->vm_start);
	if (!vma->vm_private_data)
		return -ENOMEM;
	vm_flags_set(vma, VM_MIXEDMAP | VM_DONTEXPAND | VM_DONTCOPY);
	vma->vm_ops = &managed_operations;
	return 0;
}

static int uvm_open(struct inode *inode, struct file *file)
{
	struct space *space;

	file->private_data = NEW(space);
	INIT_LIST_HEAD(&space->ranges);
	INIT_LIST_HEAD(&space->mappings);
	return 0;
}

static int uvm_release(struct inode *inode, struct file *file)
{
	struct space *space = file->private_data;

	cut(&space->mappings, 0, U64_MAX);
	cut(&space->ranges, 0, U64_MAX);
	kfree(space);
	return 0;
}

const struct file_operations uvm_operations = {
	.owner = THIS_MODULE, .open = uvm_open, .release = uvm_release,
	.unlocked_ioctl = uvm_ioctl, .mmap = uvm_mmap, .poll = poll_nothing,
};
