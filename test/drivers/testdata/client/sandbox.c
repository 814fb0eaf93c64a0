/*
 * Takes the place of a sandbox. These definitions come before the C library's, so
 * the providers' calls on the device go to the test over a socket, and the pages
 * that they allocate lie in a file that the test has mapped too.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "client.h"

/* These agree with process_test.go and session_test.go. */
enum { TEST_SOCKET = 3, ARENA_FD = 4, FIRST_FD = 600 };
enum call { OPEN, CLOSE, IOCTL, MAP, ALLOCATE, FREE, NEW_FD };
#define ARENA_BASE 0x200000000000UL
#define ARENA_SIZE (1UL << 30)
#define DEVICE_PATH "/dev/infiniband/uverbs0"

void __libc_free(void *block);

static int device_fd = -1;

static long ask(enum call call, uint64_t a, uint64_t b, uint64_t c)
{
	uint64_t args[] = { call, a, b, c };
	int64_t result;

	if (write(TEST_SOCKET, args, sizeof(args)) != sizeof(args) || read(TEST_SOCKET, &result, sizeof(result)) != sizeof(result))
		_exit(2);
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

__attribute__((constructor)) static void map_arena(void)
{
	CHECK(syscall(SYS_mmap, ARENA_BASE, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, ARENA_FD, 0) ==
	      ARENA_BASE);
}

static bool in_arena(void *addr)
{
	return (uintptr_t)addr - ARENA_BASE < ARENA_SIZE;
}

void *allocate_pages(size_t length)
{
	return (void *)ask(ALLOCATE, length, 0, 0);
}

int open_dmabuf(void)
{
	return ask(NEW_FD, 0, 0, 0);
}

int open_eventfd(void)
{
	return ask(NEW_FD, 1, 0, 0);
}

void *memalign(size_t alignment, size_t length)
{
	CHECK(alignment <= 4096);
	return allocate_pages(length);
}

int posix_memalign(void **block, size_t alignment, size_t length)
{
	*block = memalign(alignment, length);
	return 0;
}

void free(void *block)
{
	if (in_arena(block))
		ask(FREE, (uintptr_t)block, 0, 0);
	else
		__libc_free(block);
}

void *mmap(void *addr, size_t length, int prot, int flags, int fd, off_t offset)
{
	if (flags & MAP_ANONYMOUS)
		return allocate_pages(length);
	CHECK(!addr && fd == device_fd && flags == MAP_SHARED);
	return (void *)ask(MAP, offset, length, prot);
}

int munmap(void *addr, size_t length)
{
	(void)length;
	return ask(FREE, (uintptr_t)addr & ~4095UL, 0, 0);
}

/* Without netlink, libibverbs sees only the devices under SYSFS_PATH. */
int socket(int domain, int type, int protocol)
{
	(void)domain, (void)type, (void)protocol;
	errno = EAFNOSUPPORT;
	return -1;
}

int stat(const char *path, struct stat *buf)
{
	return fstatat(AT_FDCWD, strcmp(path, DEVICE_PATH) ? path : "/dev/null", buf, 0);
}

/* The stand-in is read-only, so a command that went by write(2) would fail. */
int open(const char *path, int flags, ...)
{
	if (strcmp(path, DEVICE_PATH))
		return openat(AT_FDCWD, path, flags, 0600);
	if (ask(OPEN, 0, 0, 0))
		return -1;
	return device_fd = openat(AT_FDCWD, "/dev/null", O_RDONLY);
}

int close(int fd)
{
	return fd >= FIRST_FD ? ask(CLOSE, fd, 0, 0) : syscall(SYS_close, fd);
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list args;

	va_start(args, request);
	uintptr_t header = va_arg(args, uintptr_t);
	va_end(args);
	CHECK(fd == device_fd && request == RDMA_VERBS_IOCTL);
	return ask(IOCTL, header, 0, 0);
}
