// The calls by which CUDA takes and keeps memory, in the ioctl ABI of NVIDIA's release 580.
// Those that can be refused return the driver's status.
#pragma once
#include "common.h"

#include <stdatomic.h>
#include <sys/ioctl.h>

#define U32(at) (*(uint32_t *)(request + (at)))
#define U64(at) (*(uint64_t *)(request + (at)))
#define REQUEST(size) _Alignas(8) char request[size] = {0}
#define CALL(fd, number) CHECK(ioctl(fd, _IOC(_IOC_READ | _IOC_WRITE, 'F', number, sizeof(request)), request) == 0)

enum { GPU_SYSTEM = 0x3e, GPU_VIDEO = 0x40, GPU_DEVICELESS = 0x90ce };
enum { GPU_NO_MEMORY = 0x51, GPU_DEVICE = 0x5c000001, IN_HOST_MEMORY = 1 << 25 };

static struct {
	int control, device, uvm;
	uint32_t client;
} gpu;

static inline uint32_t gpu_new_handle(void)
{
	static atomic_uint last = GPU_DEVICE;

	return ++last;
}

static inline int gpu_open_node(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	CHECK(fd >= 0);
	return fd;
}

static inline uint32_t gpu_new_object(uint32_t parent, uint32_t *handle, uint32_t class, void *parameters, size_t size)
{
	REQUEST(48);
	U32(0) = gpu.client, U32(4) = parent, U32(8) = *handle, U32(12) = class, U64(16) = (uintptr_t)parameters, U32(32) = size;
	CALL(gpu.control, 0x2b);
	*handle = U32(8);
	return U32(40);
}

static inline void gpu_open(void)
{
	uint32_t device = GPU_DEVICE;
	uint64_t zeros[7] = {0};
	REQUEST(4);

	gpu.control = gpu_open_node("/dev/nvidiactl");
	gpu.device = gpu_open_node("/dev/nvidia0");
	gpu.uvm = gpu_open_node("/dev/nvidia-uvm");
	U32(0) = gpu.control;
	CALL(gpu.device, 201);
	CHECK_EQUAL(gpu_new_object(0, &gpu.client, 0x41, NULL, 0), 0);
	CHECK_EQUAL(gpu_new_object(gpu.client, &device, 0x80, zeros, sizeof(zeros)), 0);
	CHECK(ioctl(gpu.uvm, 0x30000001, zeros) == 0 && zeros[1] == 0);
}

static inline uint32_t gpu_allocate(uint32_t handle, uint32_t class, size_t length)
{
	REQUEST(128);
	U32(24) = class == GPU_VIDEO ? 0 : IN_HOST_MEMORY, U64(64) = length;
	return gpu_new_object(GPU_DEVICE, &handle, class, request, sizeof(request));
}

static inline uint32_t gpu_allocate_from_heap(uint32_t handle, size_t length)
{
	REQUEST(184);
	U32(0) = gpu.client, U32(4) = GPU_DEVICE, U32(8) = 2, U32(44) = handle, U32(56) = IN_HOST_MEMORY, U64(88) = length;
	CALL(gpu.control, 0x4a);
	return U32(20);
}

static inline uint32_t gpu_new_memory(uint32_t handle, uint32_t class, uint32_t flags, void *at, size_t length, int fd)
{
	REQUEST(56);
	U32(0) = gpu.client, U32(4) = GPU_DEVICE, U32(8) = handle, U32(12) = class, U32(16) = flags;
	U64(24) = (uintptr_t)at, U64(32) = length - 1, U32(48) = fd;
	CALL(gpu.device, 0x27);
	return U32(40);
}

// As cudaHostRegister does.
static inline uint32_t gpu_register(uint32_t handle, void *at, size_t length, bool writable)
{
	return gpu_new_memory(handle, 0x71, 0x40001010 | (writable ? 0 : 1 << 21), at, length, -1);
}

static inline void gpu_free(uint32_t handle)
{
	REQUEST(16);
	U32(0) = gpu.client, U32(4) = GPU_DEVICE, U32(8) = handle;
	CALL(gpu.control, 0x29);
	CHECK_EQUAL(U32(12), 0);
}

static inline uint32_t gpu_duplicate(uint32_t handle)
{
	REQUEST(28);
	U32(0) = U32(12) = gpu.client, U32(4) = GPU_DEVICE, U32(8) = gpu_new_handle(), U32(16) = handle;
	CALL(gpu.control, 0x34);
	CHECK_EQUAL(U32(24), 0);
	return U32(8);
}

// Video memory is mapped through the GPU's node, and the host's through the control node.
static inline char *gpu_map(uint32_t handle, size_t length, uint32_t class)
{
	int fd = gpu_open_node(class == GPU_VIDEO ? "/dev/nvidia0" : "/dev/nvidiactl");
	REQUEST(56);

	U32(0) = gpu.client, U32(4) = GPU_DEVICE, U32(8) = handle, U64(24) = length, U32(48) = fd;
	CALL(gpu.control, 0x4e);
	CHECK_EQUAL(U32(40), 0);
	char *at = map(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	close(fd);
	return at;
}

static inline void gpu_control(uint32_t command, void *parameters, size_t size)
{
	REQUEST(32);
	U32(0) = U32(4) = gpu.client, U32(8) = command, U64(16) = (uintptr_t)parameters, U32(24) = size;
	CALL(gpu.control, 0x2a);
	CHECK_EQUAL(U32(28), 0);
}

// As cuMemExportToShareableHandle does.
static inline int gpu_export(uint32_t handle)
{
	uint32_t parameters[] = {1, GPU_DEVICE, GPU_DEVICE, handle, gpu_open_node("/dev/nvidiactl"), 0};

	gpu_control(0x3d05, parameters, sizeof(parameters));
	return parameters[4];
}

static inline uint32_t gpu_import(int fd)
{
	uint32_t parameters[] = {fd, 1, GPU_DEVICE, GPU_DEVICE, gpu_new_handle()};

	gpu_control(0x3d06, parameters, sizeof(parameters));
	return parameters[4];
}

// As cuMemGetHandleForAddressRange does.
static inline int gpu_export_dmabuf(uint32_t handle, size_t length)
{
	REQUEST(2608);
	U32(0) = -1, U32(4) = gpu.client, U32(8) = U32(12) = 1, U64(24) = U64(1576) = length, U32(36) = handle;
	request[33] = true;
	CALL(gpu.device, 217);
	CHECK_EQUAL(U32(2600), 0);
	return U32(0);
}

// Video memory, which the CPU reaches at the address and a card through the dma-buf.
struct video {
	char *at;
	int dmabuf;
};

static inline struct video gpu_new_video(size_t length)
{
	uint32_t handle = gpu_new_handle();

	CHECK_EQUAL(gpu_allocate(handle, GPU_VIDEO, length), 0);
	return (struct video){gpu_map(handle, length, GPU_VIDEO), gpu_export_dmabuf(handle, length)};
}

enum { UVM_MAP = 33, UVM_FREE = 34, UVM_UNMAP = 66, UVM_POOL = 68, UVM_CREATE = 73 };

// Only UVM_MAP takes a handle.
static inline uint32_t gpu_uvm(int command, uint64_t base, size_t length, uint32_t handle)
{
	static const char uuid[16] = "the lab's GPU";
	REQUEST(9264);

	U64(0) = base, U64(8) = length;
	memcpy(request + (command == UVM_MAP ? 24 : 16), uuid, sizeof(uuid));
	if (command == UVM_MAP)
		U64(9240) = 1, U32(9248) = gpu.control, U32(9252) = gpu.client, U32(9256) = handle;
	CHECK(ioctl(gpu.uvm, command, request) == 0);
	return U32(command == UVM_MAP ? 9260 : command == UVM_POOL ? 9240 : command == UVM_UNMAP ? 32 : 16);
}

// As cudaMallocManaged does. It returns MAP_FAILED with errno.
static inline char *gpu_map_managed(size_t length)
{
	char *at = map(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return mmap(at, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, gpu.uvm, (uintptr_t)at);
}
