// Which pages a region holds, whatever happens to the mappings around it.
#include "cases.h"

static int memory_file(size_t length)
{
	int fd = memfd_create("test", 0);

	CHECK(fd >= 0 && ftruncate(fd, length) == 0);
	return fd;
}

static char *map_huge(size_t length)
{
	char *area = map(NULL, length + 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *buffer = map_anonymous(area + -(uintptr_t)area % (2 * MIB), length);

	madvise(buffer, length, MADV_HUGEPAGE);
	return buffer;
}

CASE(memory, stitched)
{
	const int prot = PROT_READ | PROT_WRITE;
	const size_t length = 24 * PAGE, head = 1237, tail = 2903;
	int program = open("/proc/self/exe", O_RDONLY), shared = memory_file(16 * PAGE);
	char *area = map_anonymous(NULL, length);

	map(area + 3 * PAGE, 5 * PAGE, prot, MAP_SHARED, shared, 9 * PAGE);
	map(area + 8 * PAGE, 2 * PAGE, prot, MAP_PRIVATE, program, PAGE);
	map(area + 10 * PAGE, 7 * PAGE, prot, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	map(area + 17 * PAGE, 3 * PAGE, prot, MAP_SHARED, shared, PAGE);
	fill(area + length - tail, tail, 1);
	fill(area, head, 2);

	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, area + head, length - head - tail, READ_WRITE));

	check_coherent(loop, mr);
	CHECK_PATTERN(area + length - tail, tail, 1);
	CHECK_PATTERN(area, head, 2);

	// A piece that straddles two mappings lands where it is addressed.
	struct range piece = range_of(mr);

	piece.address = (uintptr_t)area + 8 * PAGE - 5;
	piece.length = 11;
	device_fill(loop, piece, 3);
	CHECK_PATTERN(area + 8 * PAGE - 5, 11, 3);
	CHECK_PATTERN(map(NULL, PAGE, PROT_READ, MAP_SHARED, shared, 13 * PAGE) + PAGE - 5, 5, 3);
}

CASE(memory, pages_in_reverse)
{
	const size_t pages = 64;
	int fd = memory_file(pages * PAGE);
	char *area = map_anonymous(NULL, pages * PAGE);

	for (size_t i = 0; i < pages; i++)
		map(area + i * PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (pages - 1 - i) * PAGE);
	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, area + 1, pages * PAGE - 2, READ_WRITE)));
}

CASE(memory, stack_heap_and_data)
{
	static char data[3 * PAGE + 7] = {1};
	char stack[2 * PAGE + 3];

	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, data, sizeof(data), READ_WRITE)));
	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, stack, sizeof(stack), READ_WRITE)));
	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, MUST(malloc(1)), 1, READ_WRITE)));
}

CASE(memory, huge_pages)
{
	char *buffer = map_huge(4 * MIB);
	struct ibv_mr *whole = MUST(ibv_reg_mr(loop->pd, buffer + 777, 4 * MIB - 999, READ_WRITE));
	struct range seam = range_of(whole);

	seam.address = (uintptr_t)buffer + 2 * MIB - 5000;
	seam.length = 10000;
	device_fill(loop, seam, 1);
	CHECK_PATTERN(buffer + 2 * MIB - 5000, 10000, 1);
	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, buffer + 3 * MIB + 1, 5 * PAGE, READ_WRITE)));
}

CASE(memory, read_only)
{
	const size_t length = 5 * PAGE;
	char *buffer = map_anonymous(NULL, length);

	fill(buffer, length, 1);
	CHECK(mprotect(buffer, length, PROT_READ) == 0);
	CHECK_ERRNO(!ibv_reg_mr(loop->pd, buffer, length, IBV_ACCESS_LOCAL_WRITE), EFAULT);

	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, buffer, length, IBV_ACCESS_REMOTE_READ));

	CHECK_DEVICE_SEES(loop, range_of(mr), 1);
	post(loop->initiator, IBV_WR_RDMA_WRITE, range_of(new_region(loop->pd, length)), range_of(mr));
	CHECK_EQUAL(next_completion(loop->cq), IBV_WC_REM_ACCESS_ERR);
	CHECK_PATTERN(buffer, length, 1);
}

CASE(memory, constant_data)
{
	static const char text[] = "constant data, in the program's own file";
	struct ibv_mr *source = MUST(ibv_reg_mr(loop->pd, (void *)text, sizeof(text), 0));
	struct ibv_mr *copy = new_region(loop->pd, sizeof(text));

	post(loop->initiator, IBV_WR_RDMA_WRITE, range_of(source), range_of(copy));
	COMPLETE(loop->cq);
	CHECK(memcmp(copy->addr, text, sizeof(text)) == 0);
}

// Untouched memory must get pages of its own, even for a read-only region.
CASE(memory, written_after_read_only_registration)
{
	char *buffer = map_anonymous(NULL, 4 * PAGE);
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, buffer, 4 * PAGE, IBV_ACCESS_REMOTE_READ));

	fill(buffer, 4 * PAGE, 1);
	CHECK_DEVICE_SEES(loop, range_of(mr), 1);
}

CASE(memory, own_iova)
{
	char *buffer = map_anonymous(NULL, 4 * PAGE) + 100;
	struct range range = range_of(MUST(ibv_reg_mr_iova(loop->pd, buffer, 3 * PAGE, 0x5000 + 100, READ_WRITE)));

	range.address = 0x5000 + 100;
	device_fill(loop, range, 1);
	CHECK_PATTERN(buffer, 3 * PAGE, 1);
}

CASE(memory, fork_after_registration)
{
	const size_t length = 64 * PAGE;
	struct ibv_mr *mr = new_region(loop->pd, length);

	CHECK_EQUAL(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	fill(mr->addr, length, 1);
	struct relative other = split();

	if (other.pid == 0) {
		meet(other);
		CHECK_PATTERN(mr->addr, length, 1);
		fill(mr->addr, length, 4);
		_exit(0);
	}
	// Were these pages shared with the child, this write would move the parent off them.
	fill(mr->addr, length, 2);
	CHECK_DEVICE_SEES(loop, range_of(mr), 2);
	device_fill(loop, range_of(mr), 3);
	meet(other);
	join(other);
	CHECK_PATTERN(mr->addr, length, 3);
	CHECK_DEVICE_SEES(loop, range_of(mr), 3);
}

CASE(memory, registration_after_fork)
{
	const size_t length = 64 * PAGE;
	char *buffer = map_anonymous(NULL, length);

	fill(buffer, length, 1);
	struct relative other = split();

	if (other.pid == 0) {
		meet(other);
		CHECK_PATTERN(buffer, length, 1);
		_exit(0);
	}
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, buffer, length, READ_WRITE));

	CHECK_DEVICE_SEES(loop, range_of(mr), 1);
	check_coherent(loop, mr);
	meet(other);
	join(other);
}

// Checks that a region whose mapping has gone still holds pattern 1, and that
// the device's writes to it reach no memory that is handed out afterwards.
static void check_detached(const struct loop *loop, const struct ibv_mr *mr)
{
	char *others[8] = {mr->addr};

	for (int i = 0; i < 8; i++) {
		if (!others[i])
			others[i] = map_anonymous(NULL, mr->length);
		fill(others[i], mr->length, 10 + i);
	}
	CHECK_DEVICE_SEES(loop, range_of(mr), 1);
	device_fill(loop, range_of(mr), 2);
	for (int i = 0; i < 8; i++)
		CHECK_PATTERN(others[i], mr->length, 10 + i);
	CHECK_DEVICE_SEES(loop, range_of(mr), 2);
}

CASE(memory, munmap_while_registered)
{
	struct ibv_mr *mr = new_region(loop->pd, 48 * PAGE);
	long pinned = pinned_bytes();

	fill(mr->addr, mr->length, 1);
	CHECK(munmap(mr->addr, mr->length) == 0);
	map_anonymous(mr->addr, mr->length);
	check_detached(loop, mr);
	CHECK_EQUAL(pinned_bytes(), pinned);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	CHECK_EQUAL(pinned_bytes(), pinned - 48 * PAGE);
}

CASE(memory, discard_part_of_a_huge_page)
{
	char *buffer = map_huge(2 * MIB) + 16 * PAGE;
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, buffer, 32 * PAGE, READ_WRITE));

	fill(buffer, mr->length, 1);
	CHECK(madvise(buffer, mr->length, MADV_DONTNEED) == 0);
	CHECK_EQUAL(buffer[PAGE], 0);
	check_detached(loop, mr);
	// A new region at the same address gets the new pages.
	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, buffer, 32 * PAGE, READ_WRITE)));
}

CASE(memory, mremap_while_registered)
{
	struct ibv_mr *mr = new_region(loop->pd, 8 * PAGE);
	char *moved = map_anonymous(NULL, mr->length);

	CHECK(mremap(mr->addr, mr->length, mr->length, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
	device_fill(loop, range_of(mr), 1);
	CHECK_PATTERN(moved, mr->length, 1);
}

CASE(memory, overlapping_regions)
{
	char *buffer = map_anonymous(NULL, 12 * PAGE);
	long pinned = pinned_bytes();
	struct ibv_mr *first = MUST(ibv_reg_mr(loop->pd, buffer, 8 * PAGE, READ_WRITE));
	struct ibv_mr *second = MUST(ibv_reg_mr(loop->pd, buffer + 4 * PAGE - 1, 8 * PAGE, READ_WRITE));

	// VmPin counts every page that each region touches.
	CHECK_EQUAL(pinned_bytes(), pinned + 17 * PAGE);
	CHECK_EQUAL(ibv_dereg_mr(first), 0);
	CHECK_EQUAL(pinned_bytes(), pinned + 9 * PAGE);
	check_coherent(loop, second);
}
