// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Memory lives for as long as anything refers to it, as a MEMORY_DESCRIPTOR does.
#include "standin.h"

#include <linux/genalloc.h>
#include <linux/xarray.h>

#define VIDEO_BAR 2

atomic_long_t held_pages[KINDS], host_pages, attachments;

static struct gen_pool *video;
// How often each page of the host is held, by its frame number.
static DEFINE_XARRAY(holds);
static DEFINE_MUTEX(holds_lock);

int memory_start(void)
{
	video = gen_pool_create(PAGE_SHIFT, NUMA_NO_NODE);
	return video ? gen_pool_add(video, pci_resource_start(gpu, VIDEO_BAR), pci_resource_len(gpu, VIDEO_BAR), NUMA_NO_NODE) : -ENOMEM;
}

static void count(struct memory *memory, long delta)
{
	guard(mutex)(&holds_lock);
	atomic_long_add(delta * memory->count, &held_pages[memory->kind]);
	for (unsigned long i = 0; memory->kind < VIDEO && i < memory->count; i++) {
		unsigned long frame = page_to_pfn(memory->pages[i]), before = xa_to_value(xa_load(&holds, frame));

		xa_store(&holds, frame, before + delta ? xa_mk_value(before + delta) : NULL, GFP_KERNEL | __GFP_NOFAIL);
		if (!before || !(before + delta))
			atomic_long_add(delta, &host_pages);
	}
}

static struct memory *describe(enum kind kind, u64 size)
{
	struct memory *memory;

	if (!size || size >> PAGE_SHIFT > totalram_pages())
		return NULL;
	kref_init(&NEW(memory)->references);
	memory->kind = kind;
	memory->count = DIV_ROUND_UP(size, PAGE_SIZE);
	memory->pages = kvcalloc(memory->count, sizeof(*memory->pages), GFP_KERNEL | __GFP_NOFAIL);
	return memory;
}

static void discard(struct memory *memory)
{
	for (unsigned long i = 0; i < memory->count && memory->pages[i]; i++)
		if (memory->kind == PINNED)
			unpin_user_page(memory->pages[i]);
		else
			put_page(memory->pages[i]);
	if (memory->video)
		gen_pool_free(video, memory->video, memory->count * PAGE_SIZE);
	kvfree(memory->pages);
	kfree(memory);
}

// No cgroup is charged. See nv_compute_gfp_mask, and block_populate_pages_cpu for a UVM file that
// several processes may share.
struct memory *memory_allocate(enum kind kind, u64 size)
{
	struct memory *memory = describe(kind, size);
	bool whole = true;

	if (!memory)
		return NULL;
	if (kind == VIDEO)
		whole = (memory->video = gen_pool_alloc(video, memory->count * PAGE_SIZE));
	for (unsigned long i = 0; kind != VIDEO && whole && i < memory->count; i++)
		whole = (memory->pages[i] = alloc_page(GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL));
	if (!whole) {
		discard(memory);
		return NULL;
	}
	count(memory, 1);
	return memory;
}

// Follows RmCreateOsDescriptor, which tries I/O memory if the range cannot be pinned. Of that it
// keeps only the address.
enum status memory_pin(u64 address, u64 size, bool writable, struct memory **pinned)
{
	struct memory *memory = describe(PINNED, size);
	struct vm_area_struct *vma;
	enum status status = OK;
	long got;

	if (!memory)
		return BAD_ARGUMENT;
	mmap_read_lock(current->mm);
	got = pin_user_pages(address, memory->count, FOLL_LONGTERM | (writable ? FOLL_WRITE : 0), memory->pages);
	if (got != memory->count) {
		unpin_user_pages(memory->pages, max(got, 0L));
		memory->pages[0] = NULL;
		memory->kind = IO;
		vma = vma_lookup(current->mm, address);
		if (!vma || !(vma->vm_flags & (VM_IO | VM_PFNMAP)) || address + size > vma->vm_end)
			status = BAD_ADDRESS;
		else if (!may_map_peers())
			status = NO_PERMISSION;
	}
	mmap_read_unlock(current->mm);
	if (status) {
		discard(memory);
		return status;
	}
	count(memory, 1);
	*pinned = memory;
	return OK;
}

struct memory *memory_get(struct memory *memory)
{
	if (memory)
		kref_get(&memory->references);
	return memory;
}

static void release(struct kref *references)
{
	struct memory *memory = container_of(references, struct memory, references);

	count(memory, -1);
	discard(memory);
}

void memory_put(struct memory *memory)
{
	if (memory)
		kref_put(&memory->references, release);
}

// Follows nvidia_mmap_helper: system memory is mapped as pages, which anyone can pin.
int memory_map(struct memory *memory, struct vm_area_struct *vma)
{
	int error = 0;

	if (memory->kind == IO || vma->vm_pgoff + vma_pages(vma) > memory->count)
		return -EINVAL;
	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	if (memory->kind == VIDEO)
		return io_remap_pfn_range(vma, vma->vm_start, PHYS_PFN(memory->video) + vma->vm_pgoff, vma->vm_end - vma->vm_start,
					  pgprot_noncached(vma->vm_page_prot));
	for (unsigned long i = 0; i < vma_pages(vma) && !error; i++)
		error = vm_insert_page(vma, vma->vm_start + i * PAGE_SIZE, memory->pages[vma->vm_pgoff + i]);
	return error;
}
