// Queue memory, which the driver maps into the process.
#include "cases.h"

// Leaves count completions in the queue.
static void leave_completions(const struct loop *loop, int count)
{
	struct ibv_mr *mr = new_region(loop->pd, 8);
	struct ibv_cq *cq;
	void *cookie;

	while (count--) {
		CHECK_EQUAL(ibv_req_notify_cq(loop->cq, 0), 0);
		post(loop->initiator, IBV_WR_RDMA_WRITE, range_of(mr), range_of(mr));
		CHECK(ibv_get_cq_event(loop->channel, &cq, &cookie) == 0);
	}
}

CASE(queues, resize_cq)
{
	leave_completions(loop, 5);
	CHECK_EQUAL(ibv_resize_cq(loop->cq, 1000), 0);
	CHECK(loop->cq->cqe >= 1000);
	for (int i = 0; i < 5; i++)
		COMPLETE(loop->cq);
	check_working(loop);
	CHECK_EQUAL(ibv_resize_cq(loop->cq, 8), 0);
	CHECK_EQUAL(ibv_resize_cq(loop->cq, INT32_MAX), EINVAL);
	check_working(loop);
}

CASE(queues, wrap_around)
{
	struct ibv_mr *source = new_region(loop->pd, 100), *target = new_region(loop->pd, 100);

	for (int i = 0; i < 5 * QUEUE_DEPTH; i++) {
		fill(source->addr, 100, i);
		post_receive(loop->target, range_of(target));
		post(loop->initiator, IBV_WR_SEND, range_of(source), (struct range){0});
		COMPLETE(loop->cq);
		COMPLETE(loop->cq);
		CHECK_PATTERN(target->addr, 100, i);
	}
}

CASE(queues, parent_after_fork)
{
	struct relative other = split();

	if (other.pid == 0) {
		meet(other);
		execlp("true", "true", NULL);
		FAIL("exec: %s", errno_name(errno));
	}
	check_working(loop);
	meet(other);
	join(other);
	check_working(loop);
}

CASE(queues, mlockall)
{
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
	check_working(loop);
	connect_loop(loop, NULL);
	check_working(loop);
	CHECK(munlockall() == 0);
	check_working(loop);
}

// Calls use on each writable mapping of the device.
static void for_each_queue(void (*use)(char *start, size_t length))
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	uintptr_t start[64], end[64];
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps) && count < 64)
		if (strstr(line, "/uverbs") && strstr(line, "w-s "))
			count += sscanf(line, "%lx-%lx", &start[count], &end[count]) == 2;
	fclose(maps);
	CHECK(count > 0);
	while (count--)
		use((char *)start[count], end[count] - start[count]);
}

static void lock_and_keep_rights(char *start, size_t length)
{
	CHECK(mprotect(start, length, PROT_READ | PROT_WRITE) == 0);
	CHECK(mlock(start, length) == 0 && munlock(start, length) == 0);
}

CASE(queues, mlock_and_mprotect)
{
	for_each_queue(lock_and_keep_rights);
	check_working(loop);
}

// Returns the wait status of a child that takes a completion from its parent's queue.
static int poll_in_child(struct loop *loop)
{
	leave_completions(loop, 1);
	struct relative other = split();
	int status;

	if (other.pid == 0) {
		COMPLETE(loop->cq);
		_exit(0);
	}
	CHECK(waitpid(other.pid, &status, 0) == other.pid);
	return status;
}

static void restrict_and_restore(char *start, size_t length)
{
	CHECK(mprotect(start, length, PROT_READ) == 0);
	CHECK(mprotect(start, length, PROT_NONE) == 0);
	CHECK(mprotect(start, length, PROT_READ | PROT_WRITE) == 0);
}

static void move_and_return(char *start, size_t length)
{
	char *away = map_anonymous(NULL, length);

	CHECK(mremap(start, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, away) == away);
	CHECK(mremap(away, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
}

// The cases of this group make gVisor map a queue a second time.
CASE(remap, mprotect_and_back)
{
	for_each_queue(restrict_and_restore);
	check_working(loop);
}

CASE(remap, mremap_and_back)
{
	for_each_queue(move_and_return);
	check_working(loop);
}

// A card's queue is private memory, so a child would poll a copy.
CASE(shared_queue, child_polls)
{
	CHECK_EQUAL(poll_in_child(loop), 0);
	check_working(loop);
}

static void try_to_lose(char *start, size_t length)
{
	CHECK_ERRNO(mprotect(start, length, PROT_READ) < 0, EACCES);
	CHECK_ERRNO(madvise(start, length, MADV_DONTNEED) < 0, EINVAL);
	CHECK_ERRNO(mremap(start, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, map_anonymous(NULL, length)) == MAP_FAILED, EINVAL);
}

// This group takes the place of the last for Soft-RoCE on systrap, which cannot
// map a queue a second time.
CASE(once, calls_that_would_lose_a_queue_fail)
{
	for_each_queue(try_to_lose);
	check_working(loop);
}

CASE(once, child_cannot_poll)
{
	int status = poll_in_child(loop);

	CHECK(WIFSIGNALED(status));
	CHECK_EQUAL(WTERMSIG(status), SIGSEGV);
	COMPLETE(loop->cq);
	check_working(loop);
}
