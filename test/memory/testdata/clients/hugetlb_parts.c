// Applies memory calls to part of a hugetlbfs page, and prints each outcome.
// The whole mapping must still work afterwards.
#include "common.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>

#define HUGE_PAGE (2 * MIB)
#define LENGTH (2 * HUGE_PAGE)
#define ANY_ACCESS (PROT_READ | PROT_WRITE)

static int fd;

// Asks for less than whole pages, which Linux rounds up.
static char *map_written(char *hint)
{
	char *start = mmap(hint, LENGTH - PAGE, ANY_ACCESS, MAP_SHARED, fd, 0);

	CHECK(start != MAP_FAILED);
	for (size_t i = 0; i < LENGTH; i += PAGE)
		start[i] = i / PAGE;
	return start;
}

static void check_and_unmap(char *start)
{
	for (size_t i = 0; i < LENGTH; i += PAGE) {
		CHECK_EQUAL(start[i], (char)(i / PAGE));
		start[i] = 0;
	}
	CHECK_EQUAL(munmap(start, LENGTH), 0);
}

#define TRY(call)                                                                   \
	do {                                                                        \
		char *at = map_written(NULL);                                       \
		bool failed = (long)(call) == -1;                                   \
		printf("%s: %s\n", #call, failed ? strerrorname_np(errno) : "ok"); \
		check_and_unmap(at);                                                \
	} while (0)

int main(void)
{
	char path[256];
	int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

	snprintf(path, sizeof(path), "%s/XXXXXX", MUST(getenv("hugetlbfs")));
	CHECK((fd = mkstemp(path)) >= 0 && unlink(path) == 0 && ftruncate(fd, LENGTH) == 0);

	// A mapping is aligned even where the first hole that fits, or the hint, is not.
	char *reserved = mmap(NULL, 8 * HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *hole = reserved + (-(uintptr_t)reserved & (HUGE_PAGE - 1)) + PAGE;

	CHECK(reserved != MAP_FAILED && munmap(hole, LENGTH + HUGE_PAGE) == 0);
	check_and_unmap(map_written(NULL));
	check_and_unmap(map_written(hole));

	TRY(madvise(at + PAGE, PAGE, MADV_DONTNEED));
	TRY(madvise(at, PAGE, MADV_DONTNEED));
	TRY(madvise(at, HUGE_PAGE + PAGE, MADV_DONTNEED));
	TRY(madvise(at + PAGE, PAGE, MADV_DONTFORK));
	TRY(munmap(at + PAGE, HUGE_PAGE - PAGE));
	TRY(munmap(at, PAGE));
	TRY(mprotect(at, PAGE, PROT_READ));
	TRY(mmap(at + PAGE, PAGE, ANY_ACCESS, fixed, -1, 0));
	TRY(mmap(NULL, HUGE_PAGE, ANY_ACCESS, MAP_SHARED, fd, PAGE));
	TRY(mremap(at + PAGE, HUGE_PAGE, PAGE, 0));
	TRY(mremap(at, LENGTH, LENGTH - PAGE, 0));
	TRY(mremap(at, LENGTH, 2 * LENGTH, MREMAP_MAYMOVE));
	TRY(mremap(mmap(NULL, PAGE, ANY_ACCESS, fixed & ~MAP_FIXED, -1, 0), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, at));
	TRY(mlock(at + PAGE, PAGE) ?: munlock(at + PAGE, PAGE));
	TRY(syscall(SYS_mbind, at + PAGE, PAGE, MPOL_LOCAL, NULL, 0, 0));

	// gVisor copies an executable mapping by small pages, which the host cannot
	// unmap singly. The sandbox has to outlive that, whatever becomes of the child.
	fflush(stdout);
	if (fork() == 0) {
		volatile char *code = mmap(NULL, LENGTH, ANY_ACCESS | PROT_EXEC, MAP_PRIVATE, fd, 0);

		code[PAGE] = code[0];
		_exit(0);
	}
	CHECK(wait(NULL) > 0);
	return 0;
}
