// Races between threads. Each command takes a number of rounds, and goes on past
// that until it has seen each way in which its race can end.
#include "trial.h"

#define SIZE (4 * PAGE)
#define THREADS 3

// Each race has a process of its own, so these start afresh.
static struct loop *shared;
static long rounds;
static atomic_bool done;

#define RACE(name) \
	static void race_##name(void); \
	static void start_##name(struct loop *loop, long count) \
	{ \
		shared = loop, rounds = count; \
		race_##name(); \
		CHECK_EQUAL(pinned_bytes(), 0); \
		check_working(loop); \
	} \
	COMMAND(name) \
	{ \
		in_child(start_##name, arg[0]); \
		ANSWER("ok"); \
	} \
	static void race_##name(void)

static void run_threads(void *(*run)(void *))
{
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		threads[i] = start_thread(run, (void *)i);
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
}

static atomic_int last_owner[256], handovers;

// Leaves each region as the only holder of its pages, and offers other data to
// any page that it has lost.
static void *create_and_destroy(void *argument)
{
	int self = (uintptr_t)argument + 1;
	struct loop loop = *shared;

	loop.cq = MUST(ibv_create_cq(loop.context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	connect_loop(&loop, NULL);
	for (long round = 0; round < rounds / THREADS || handovers == 0; round++) {
		struct ibv_mr *mr = new_region(loop.pd, SIZE);
		unsigned seed = round * THREADS + self;
		int owner = atomic_exchange(&last_owner[mr->handle % 256], self);

		handovers += owner != 0 && owner != self;
		fill(mr->addr, SIZE, seed);
		map(mr->addr, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		memset(mr->addr, 0, SIZE);
		CHECK_DEVICE_SEES(&loop, range_of(mr), seed);
		free_region(mr);
	}
	return NULL;
}

RACE(reused_handles)
{
	run_threads(create_and_destroy);
}

static bool destroy_handle(uint32_t handle)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_dereg_mr body;
	} request = {{IB_USER_VERBS_CMD_DEREG_MR, sizeof(request) / 4}, {handle}};

	return write(shared->context->cmd_fd, &request, sizeof(request)) > 0;
}

static atomic_long created, destroyed, newest_handle;

static void *only_create(void *unused)
{
	char *buffer = map_anonymous(NULL, SIZE);

	for (; created < rounds || destroyed == 0; created++)
		newest_handle = MUST(ibv_reg_mr(shared->pd, buffer, SIZE, READ_WRITE))->handle;
	return NULL;
}

// Aims at handles whose creation may not have returned yet.
static void *guess_and_destroy(void *unused)
{
	for (unsigned seed = 1; !done;)
		destroyed += destroy_handle(newest_handle + rand_r(&seed) % THREADS);
	return NULL;
}

RACE(guessed_handles)
{
	pthread_t thief = start_thread(guess_and_destroy, NULL);

	run_threads(only_create);
	done = true;
	join_thread(thief);
	CHECK_EQUAL(pinned_bytes(), (created - destroyed) * SIZE);
	// The loop's own objects have handles too.
	for (long handle = 0; handle < created + 16; handle++)
		destroyed += destroy_handle(handle);
	CHECK_EQUAL(destroyed, created);
}

// Far from where mmap puts other things, which could otherwise fill the hole.
#define FLICKERING ((char *)0x200000000000)

static void *map_and_unmap(void *unused)
{
	while (!done) {
		map_anonymous(FLICKERING, SIZE)[0] = 0;
		CHECK(munmap(FLICKERING + SIZE / 2, SIZE / 2) == 0);
		CHECK(munmap(FLICKERING, SIZE / 2) == 0);
	}
	return NULL;
}

RACE(against_munmap)
{
	pthread_t rival = start_thread(map_and_unmap, NULL);

	for (long won = 0, lost = 0; won + lost < rounds || won == 0 || lost == 0;) {
		struct ibv_mr *mr = ibv_reg_mr(shared->pd, FLICKERING, SIZE, READ_WRITE);

		if (!mr) {
			CHECK_ERRNO(true, EFAULT);
			lost++;
			continue;
		}
		// The rival may yet clear the first byte.
		struct range rest = range_of(mr);

		rest.address++, rest.length--;
		CHECK_EQUAL(pinned_bytes(), SIZE);
		device_fill(shared, rest, ++won);
		CHECK_DEVICE_SEES(shared, rest, won);
		CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	}
	done = true;
	join_thread(rival);
}

static atomic_long forks;

static void *fork_often(void *unused)
{
	for (; !done; forks++) {
		struct relative child = split();

		if (child.pid == 0)
			_exit(0);
		join(child);
		close(child.socket);
	}
	return NULL;
}

RACE(against_fork)
{
	char *buffer = map_anonymous(NULL, SIZE);
	pthread_t rival = start_thread(fork_often, NULL);

	// A round takes far longer here, since each fork takes away every page.
	for (long round = 0; round < rounds / 10 || forks < 2; round++) {
		struct ibv_mr *mr = MUST(ibv_reg_mr(shared->pd, buffer, SIZE, READ_WRITE));

		check_coherent(shared, mr);
		CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	}
	done = true;
	join_thread(rival);
}

static void *register_until_closed(void *pd)
{
	char *buffer = map_anonymous(NULL, 64 * SIZE);

	while (ibv_reg_mr(pd, buffer, 64 * SIZE, READ_WRITE))
		created++;
	CHECK_ERRNO(true, EBADF);
	CHECK(munmap(buffer, 64 * SIZE) == 0);
	return NULL;
}

RACE(against_close)
{
	unsigned seed = 1;

	for (long round = 0; round < rounds / 10; round++) {
		struct ibv_pd *pd = open_pd();

		created = 0;
		pthread_t first = start_thread(register_until_closed, pd), second = start_thread(register_until_closed, pd);

		while (created == 0)
			usleep(rand_r(&seed) % 2000);
		CHECK(close(pd->context->cmd_fd) == 0 && close(pd->context->async_fd) == 0);
		join_thread(first);
		join_thread(second);
		CHECK_EQUAL(pinned_bytes(), 0);
	}
}

static struct {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_reg_mr body;
} unsteady;

// The two values of each field differ in one byte, so that no copy can mix them.
static void *rewrite(void *buffers)
{
	volatile struct ib_uverbs_reg_mr *body = &unsteady.body;

	for (unsigned i = 0; !done; i++) {
		body->start = (uintptr_t)buffers + (i & 1) * SIZE;
		body->length = i & 2 ? SIZE : PAGE;
		body->access_flags = READ_WRITE | (i % 5 ? 0 : IBV_ACCESS_ON_DEMAND);
	}
	return NULL;
}

// Checks that the device cannot read a range, with queue pairs that it may break.
static void check_out_of_reach(struct range range)
{
	struct loop loop = *shared;
	struct ibv_mr *copy = new_region(loop.pd, range.length);

	connect_loop(&loop, NULL);
	post(loop.initiator, IBV_WR_RDMA_READ, range_of(copy), range);
	CHECK_EQUAL(next_completion(loop.cq), IBV_WC_REM_ACCESS_ERR);
	CHECK(ibv_destroy_qp(loop.initiator) == 0 && ibv_destroy_qp(loop.target) == 0);
	free_region(copy);
}

// The host must get the very request that the proxy checked and pinned for.
RACE(rewritten_request)
{
	char *buffers = map_anonymous(FLICKERING, 2 * SIZE);
	struct ib_uverbs_reg_mr_resp response;
	long refused = 0, shorter = 0, longer = 0;

	fill(buffers, SIZE, 1);
	fill(buffers + SIZE, SIZE, 2);
	unsteady.header = WRITE_HEADER(REG_MR, unsteady, response);
	unsteady.body = (struct ib_uverbs_reg_mr){
		(uintptr_t)&response, (uintptr_t)buffers, PAGE, .hca_va = MIB, .pd_handle = shared->pd->handle, .access_flags = READ_WRITE,
	};
	pthread_t rival = start_thread(rewrite, buffers);

	while (refused + shorter + longer < rounds / 3 || !refused || !shorter || !longer) {
		if (write(shared->context->cmd_fd, &unsteady, sizeof(unsteady)) < 0) {
			CHECK_ERRNO(true, EOPNOTSUPP);
			refused++;
			continue;
		}
		struct range region = {MIB, pinned_bytes(), response.lkey, response.rkey};

		CHECK(region.length == PAGE || region.length == SIZE);
		if (device_matching_bytes(shared, region, 1) != region.length)
			CHECK_DEVICE_SEES(shared, region, 2);
		if (region.length++ == SIZE) {
			longer++;
		} else {
			check_out_of_reach(region);
			shorter++;
		}
		CHECK(destroy_handle(response.mr_handle));
	}
	done = true;
	join_thread(rival);
}
