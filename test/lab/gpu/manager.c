// SPDX-License-Identifier: GPL-2.0-only OR MIT
// /dev/nvidiactl and /dev/nvidia0: the resource manager's clients and their objects.
#include "standin.h"

#define CONTROL_MINOR 255

enum object_class {
	CLASS_SYSTEM = 0x3e,
	CLASS_VIDEO = 0x40,
	CLASS_CLIENT = 0x41,
	CLASS_PINNED = 0x71,
	CLASS_DEVICE = 0x80,
	CLASS_SEMAPHORE_SURFACE = 0xda,
	CLASS_DEVICELESS = 0x90ce,
};

struct object {
	struct list_head all;
	u32 client, parent, handle;
	// A client has the file that it was made on.
	struct file *owner;
	struct memory *memory;
};

struct open_file {
	struct file *control;
	struct memory *mapped, *exported;
};

static LIST_HEAD(objects);
static u32 next_handle = 0xc1d00001;

static struct object *find(u32 client, u32 handle)
{
	struct object *object;

	list_for_each_entry(object, &objects, all)
		if (object->client == client && object->handle == handle)
			return object;
	return NULL;
}

struct memory *find_memory(u32 client, u32 handle)
{
	struct object *object = find(client, handle);

	return object ? object->memory : NULL;
}

// Takes over the reference to the memory. The driver chooses a handle that is left zero.
static enum status add(u32 client, u32 parent, u32 *handle, struct memory *memory)
{
	struct object *object;

	if (!find(client, parent) || find(client, *handle)) {
		memory_put(memory);
		return find(client, client) ? BAD_HANDLE : BAD_CLIENT;
	}
	*handle = *handle ?: next_handle++;
	*NEW(object) = (struct object){.client = client, .parent = parent, .handle = *handle, .memory = memory};
	list_add(&object->all, &objects);
	return OK;
}

static enum status add_new(u32 client, u32 parent, u32 *handle, enum kind kind, u64 size)
{
	struct memory *memory = memory_allocate(kind, size);

	return memory ? add(client, parent, handle, memory) : NO_MEMORY;
}

static void free_tree(struct object *top)
{
	struct object *child;

	list_del(&top->all);
again:
	list_for_each_entry(child, &objects, all)
		if (child->client == top->client && child->parent == top->handle) {
			free_tree(child);
			goto again;
		}
	memory_put(top->memory);
	kfree(top);
}

static void *read_request(u64 address, size_t size)
{
	void *copy = memdup_user(u64_to_user_ptr(address), size);

	return IS_ERR(copy) ? NULL : copy;
}

// NVOS64_PARAMETERS
static enum status allocate(struct file *file, char *p)
{
	u32 client = U32(p, 0), parent = U32(p, 4), *handle = &U32(p, 8), class = U32(p, 12);
	char *inner __free(kfree) = NULL;
	struct object *object;

	switch (class) {
	case 0:
	case CLASS_CLIENT:
		*handle = *handle ?: next_handle++;
		if (find(*handle, *handle))
			return BAD_HANDLE;
		*NEW(object) = (struct object){.client = *handle, .handle = *handle, .owner = file};
		list_add(&object->all, &objects);
		return OK;
	case CLASS_DEVICE:
		return add(client, parent, handle, NULL);
	case CLASS_SYSTEM:
	case CLASS_DEVICELESS:
	case CLASS_VIDEO:
		inner = read_request(U64(p, 16), 72);
		return inner ? add_new(client, parent, handle, class == CLASS_VIDEO ? VIDEO : SYSTEM, U64(inner, 64)) : BAD_ARGUMENT;
	case CLASS_SEMAPHORE_SURFACE:
		// semsurfConstruct_IMPL duplicates the memory that it is given.
		inner = read_request(U64(p, 16), 4);
		if (!inner || !find_memory(client, U32(inner, 0)))
			return BAD_HANDLE;
		return add(client, parent, handle, memory_get(find_memory(client, U32(inner, 0))));
	}
	return BAD_CLASS;
}

// Follows nv_add_mapping_context_to_file, which lets a file show one piece of memory, once.
static enum status prepare_mapping(int fd, struct memory *memory)
{
	struct file *file __free(fput) = fget(fd);
	struct open_file *target = file && file->f_op == &manager_operations ? file->private_data : NULL;

	if (!memory)
		return BAD_HANDLE;
	if (!target || target->mapped || (memory->kind == VIDEO) == (iminor(file_inode(file)) == CONTROL_MINOR))
		return BAD_ARGUMENT;
	target->mapped = memory_get(memory);
	return OK;
}

// NVOS02_PARAMETERS, and an fd
static enum status allocate_memory(char *p)
{
	const u32 read_only = BIT(21), no_mapping = BIT(30), flags = U32(p, 16);
	struct memory *memory;

	if (U32(p, 12) == CLASS_PINNED)
		return memory_pin(U64(p, 24), U64(p, 32) + 1, !(flags & read_only), &memory) ?: add(U32(p, 0), U32(p, 4), &U32(p, 8), memory);
	if (U32(p, 12) != CLASS_SYSTEM)
		return BAD_CLASS;
	return add_new(U32(p, 0), U32(p, 4), &U32(p, 8), SYSTEM, U64(p, 32) + 1) ?:
		flags & no_mapping ? OK : prepare_mapping(U32(p, 48), find_memory(U32(p, 0), U32(p, 8)));
}

// NVOS32_PARAMETERS
static enum status allocate_from_heap(char *p)
{
	const u32 by_size = 2, location = U32(p, 56) >> 25 & 3;

	return U32(p, 8) == by_size ? add_new(U32(p, 0), U32(p, 4), &U32(p, 44), location ? SYSTEM : VIDEO, U64(p, 88)) : NOT_SUPPORTED;
}

// The controls by which a checkpoint tells GPUs apart. This one is device 0, subdevice 0.
static enum status identify(u32 command, u64 address)
{
	const u32 get_id_info = 0x202, attach_ids = 0x215, get_uuid = 0x275;
	static const struct { char text[256]; u32 length; } uuid = {"GPU-6d1c5f0e-0000-0000-0000-000000000000", 41};

	if (command == get_uuid)
		return copy_to_user(u64_to_user_ptr(address + 8), &uuid, sizeof(uuid)) ? BAD_ADDRESS : OK;
	if (command == get_id_info)
		return clear_user(u64_to_user_ptr(address + 4), 12) ? BAD_ADDRESS : OK;
	return command == attach_ids ? OK : NOT_SUPPORTED;
}

// NVOS54_PARAMETERS. An export is a duplicate that lasts until its file is closed: see RmExportObject.
static enum status control(char *p)
{
	const u32 export = 0x3d05, import = 0x3d06, command = U32(p, 8), client = U32(p, 0);

	if (command != export && command != import)
		return identify(command, U64(p, 16));
	char *inner __free(kfree) = read_request(U64(p, 16), command == export ? 24 : 20);
	struct file *file __free(fput) = inner ? fget(U32(inner, command == export ? 16 : 0)) : NULL;
	struct open_file *holder = file && file->f_op == &manager_operations ? file->private_data : NULL;

	if (!holder || !holder->exported != (command == export))
		return BAD_ARGUMENT;
	if (command == import)
		return add(client, U32(inner, 12), &U32(inner, 16), memory_get(holder->exported));
	holder->exported = memory_get(find_memory(client, U32(inner, 12)));
	return holder->exported ? OK : BAD_HANDLE;
}

// Follows NV_ESC_REGISTER_FD in RmIoctl. The control file then stays open, with its clients.
static long register_control(struct file *file, int fd)
{
	struct open_file *own = file->private_data;
	struct file *other = fget(fd);

	if (other && other != file && !own->control && other->f_op == &manager_operations &&
	    !((struct open_file *)other->private_data)->control) {
		own->control = other;
		return 0;
	}
	if (other)
		fput(other);
	return -EINVAL;
}

static long answer(struct file *file, unsigned int number, unsigned int size, char *p)
{
	struct object *object;

#define REQUEST(want_number, want_size) (number == (want_number) && size == (want_size))
	if (REQUEST(210, 72)) {
		U32(p, 4) = 1;
		strscpy(p + 8, version, 64);
	} else if (REQUEST(200, 32 * 72)) {
		// nv_ioctl_card_info_t
		memset(p, 0, size);
		p[0] = true;
		U16(p, 12) = gpu->vendor, U16(p, 14) = gpu->device, U32(p, 16) = pci_dev_id(gpu);
	} else if (REQUEST(201, 4)) {
		return register_control(file, U32(p, 0));
	} else if (REQUEST(217, 2608) && iminor(file_inode(file)) != CONTROL_MINOR) {
		return export_dmabuf(p);
	} else if (REQUEST(0x2b, 48)) {
		U32(p, 40) = allocate(file, p);
	} else if (REQUEST(0x27, 56)) {
		U32(p, 40) = allocate_memory(p);
	} else if (REQUEST(0x4a, 184)) {
		U32(p, 20) = allocate_from_heap(p);
	} else if (REQUEST(0x2a, 32)) {
		U32(p, 28) = control(p);
	} else if (REQUEST(0x4e, 56)) {
		U32(p, 40) = prepare_mapping(U32(p, 48), find_memory(U32(p, 0), U32(p, 8)));
	} else if (REQUEST(0x34, 28)) {
		object = find(U32(p, 12), U32(p, 16));
		U32(p, 24) = object ? add(U32(p, 0), U32(p, 4), &U32(p, 8), memory_get(object->memory)) : BAD_HANDLE;
	} else if (REQUEST(0x29, 16)) {
		object = find(U32(p, 0), U32(p, 8));
		U32(p, 12) = object ? OK : BAD_HANDLE;
		if (object)
			free_tree(object);
	} else {
		return -EINVAL;
	}
	return 0;
}

static long manager_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	char *request __free(kfree) = read_request(address, _IOC_SIZE(command));
	long result = 0;

	if (!request)
		return -EFAULT;
	scoped_guard(mutex, &big_lock)
		result = answer(file, _IOC_NR(command), _IOC_SIZE(command), request);
	return copy_to_user((void __user *)address, request, _IOC_SIZE(command)) ? -EFAULT : result;
}

static int manager_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct memory *memory = READ_ONCE(((struct open_file *)file->private_data)->mapped);

	return memory && !vma->vm_pgoff ? memory_map(memory, vma) : -EINVAL;
}

static int manager_open(struct inode *inode, struct file *file)
{
	struct open_file *own;

	file->private_data = NEW(own);
	return 0;
}

static int manager_release(struct inode *inode, struct file *file)
{
	struct open_file *own = file->private_data;
	struct object *object;

	guard(mutex)(&big_lock);
again:
	list_for_each_entry(object, &objects, all)
		if (object->owner == file) {
			free_tree(object);
			goto again;
		}
	memory_put(own->mapped);
	memory_put(own->exported);
	if (own->control)
		fput(own->control);
	kfree(own);
	return 0;
}

const struct file_operations manager_operations = {
	.owner = THIS_MODULE, .open = manager_open, .release = manager_release,
	.unlocked_ioctl = manager_ioctl, .mmap = manager_mmap, .poll = poll_nothing,
};
