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

static void protect_writable_device_mappings(int prot)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	uintptr_t start[64], end[64];
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps) && count < 64)
		if (strstr(line, "/uverbs") && strstr(line, " rw-s "))
			count += sscanf(line, "%lx-%lx", &start[count], &end[count]) == 2;
	fclose(maps);
	CHECK(count > 0);
	while (count--) {
		CHECK(mprotect((void *)start[count], end[count] - start[count], prot) == 0);
		CHECK(mprotect((void *)start[count], end[count] - start[count], PROT_READ | PROT_WRITE) == 0);
	}
}

CASE(queues, mprotect_unchanged)
{
	protect_writable_device_mappings(PROT_READ | PROT_WRITE);
	check_working(loop);
}

// The cases of this group make gVisor map a queue a second time.
CASE(remap, mprotect_and_back)
{
	protect_writable_device_mappings(PROT_READ);
	check_working(loop);
	protect_writable_device_mappings(PROT_NONE);
	check_working(loop);
}

CASE(remap, child_polls)
{
	leave_completions(loop, 1);
	struct relative other = split();

	if (other.pid == 0) {
		COMPLETE(loop->cq);
		_exit(0);
	}
	int status;

	CHECK(waitpid(other.pid, &status, 0) == other.pid);
	if (WIFSIGNALED(status))
		FAIL("the child was killed by SIG%s", sigabbrev_np(WTERMSIG(status)));
	CHECK_EQUAL(status, 0);
}
