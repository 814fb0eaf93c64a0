// Long use of one context, which stays open so that its leaks stay in sight.
#include "trial.h"

#define ARENA_SIZE (8 * MIB)
#define LIVE_REGIONS 64
#define TRAFFIC_INTERVAL 32
#define REGIONS_PER_QP 10

static struct loop loop;
static char *arena;
static unsigned seed = 1;

static void set_up(void)
{
	if (arena)
		return;
	loop = open_loop();
	arena = map_anonymous(NULL, ARENA_SIZE);
	// Shared pieces here and there make some regions need a stitched mirror.
	for (size_t at = 0; at < ARENA_SIZE / 2; at += MIB / 2)
		map(arena + at, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	memset(arena, 1, ARENA_SIZE);
}

// Registers an odd number of bytes anywhere in the arena. One region in 64 is large.
static struct ibv_mr *register_odd(int access)
{
	size_t length = rand_r(&seed) % (rand_r(&seed) % 64 ? 16 * PAGE : 2 * MIB) | 1;

	return MUST(ibv_reg_mr(loop.pd, arena + rand_r(&seed) % (ARENA_SIZE - length), length, access));
}

// Has the device write to the end of a region, and checks the bytes.
static void check_tail(const struct loop *through, const struct ibv_mr *mr)
{
	static struct ibv_mr *source;
	struct range to = range_of(mr), from = range_of(source ?: (source = new_region(loop.pd, 2 * PAGE)));
	unsigned pattern = rand_r(&seed);

	if (from.length > to.length)
		from.length = to.length;
	to.address += to.length - from.length;
	fill(source->addr, from.length, pattern);
	post(through->initiator, IBV_WR_RDMA_WRITE, from, to);
	COMPLETE(through->cq);
	CHECK_PATTERN((void *)to.address, from.length, pattern);
}

// Takes a number of registrations.
COMMAND(churn)
{
	struct ibv_mr *live[LIVE_REGIONS] = {0};

	set_up();
	for (long i = 0; i < arg[0]; i++) {
		struct ibv_mr **slot = &live[rand_r(&seed) % LIVE_REGIONS];

		if (*slot)
			CHECK_EQUAL(ibv_dereg_mr(*slot), 0);
		*slot = register_odd(i % 8 == 7 ? IBV_ACCESS_REMOTE_READ : READ_WRITE);
		if (i % TRAFFIC_INTERVAL == 0)
			check_tail(&loop, *slot);
	}
	for (int i = 0; i < LIVE_REGIONS; i++)
		if (live[i])
			CHECK_EQUAL(ibv_dereg_mr(live[i]), 0);
	ANSWER("ok");
}

// Two connected queue pairs, and their share of the regions.
static struct connection {
	struct loop loop;
	struct ibv_mr *regions[2 * REGIONS_PER_QP];
} connections[4096];
static long connection_count;

// Takes the number of queue pairs to have, with ten times as many regions.
COMMAND(scale)
{
	set_up();
	CHECK(arg[0] / 2 <= sizeof(connections) / sizeof(connections[0]));
	while (connection_count < arg[0] / 2) {
		struct connection *c = &connections[connection_count++];

		c->loop = loop;
		connect_loop(&c->loop, NULL);
		for (int i = 0; i < 2 * REGIONS_PER_QP; i++)
			c->regions[i] = register_odd(READ_WRITE);
		check_tail(&c->loop, c->regions[0]);
	}
	while (connection_count > arg[0] / 2) {
		struct connection *c = &connections[--connection_count];

		check_tail(&c->loop, c->regions[1]);
		CHECK(ibv_destroy_qp(c->loop.initiator) == 0 && ibv_destroy_qp(c->loop.target) == 0);
		for (int i = 0; i < 2 * REGIONS_PER_QP; i++)
			CHECK_EQUAL(ibv_dereg_mr(c->regions[i]), 0);
	}
	ANSWER("ok");
}
