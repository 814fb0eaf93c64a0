/*
 * Usage: client [-once] CASE...
 *
 * Opens the simulated device and runs the cases. It prints nothing unless one fails.
 * With -once, a case tries one size of each queue.
 */
#include <infiniband/mlx5dv.h>

#include "client.h"

struct ibv_context *context;
struct ibv_device_attr limits;
struct ibv_pd *pd;

static bool once;

#define CASE(name) { #name, case_##name }

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	CASE(regions), CASE(reregister), CASE(dmabuf), CASE(gpu_address), CASE(cq), CASE(resize), CASE(rc), CASE(uc),
	CASE(ud), CASE(srq), CASE(raw), CASE(xrc), CASE(dc), CASE(underlay), CASE(rss), CASE(flow), CASE(doorbells),
	CASE(device_memory), CASE(pages), CASE(legacy_uar), CASE(devx), CASE(srd), CASE(efa_queries),
};

static uint32_t least(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

/* The depths lie around the powers of two, and where a driver's reserve tips them over one. */
bool nth_size(unsigned n, struct ibv_qp_cap *cap)
{
	static const uint32_t depths[] = { 100, 1, 31, 32, 63, 64, 127, 128, 129, 254, 255, 256, 383, 384, 500, 1023, 1024, 2500, 4063 };
	static const uint32_t sges[] = { 2, 1, 3, 4, 7, 12, 8 };
	unsigned depth = n % COUNT(depths);

	*cap = (struct ibv_qp_cap){
		.max_send_wr = depths[depth],
		.max_recv_wr = depths[(depth + n / COUNT(depths) * 7) % COUNT(depths)],
		.max_send_sge = least(sges[n % COUNT(sges)], limits.max_sge),
		.max_recv_sge = least(sges[n / 2 % COUNT(sges)], limits.max_sge),
		.max_inline_data = n % 3 * 16,
	};
	return n < (once ? 1 : 3 * COUNT(depths));
}

struct ibv_cq *new_cq(void)
{
	struct ibv_cq *cq = ibv_create_cq(context, 5, NULL, NULL, 0);

	CHECK(cq);
	return cq;
}

static void run(const char *name)
{
	for (size_t i = 0; i < COUNT(cases); i++)
		if (!strcmp(cases[i].name, name))
			return cases[i].run();
	CHECK(!"there is such a case");
}

int main(int argc, char **argv)
{
	struct mlx5dv_context_attr devx = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(argc > 1 && devices && devices[0]);
	/* A provider may wait for ever for an event that the simulation never sends. */
	alarm(300);
	once = !strcmp(argv[1], "-once");
	if (!strcmp(argv[argc - 1], "devx"))
		CHECK(context = mlx5dv_open_device(devices[0], &devx));
	else
		CHECK(context = ibv_open_device(devices[0]));
	CHECK(!ibv_query_device(context, &limits) && limits.phys_port_cnt == 1);
	CHECK(pd = ibv_alloc_pd(context));
	for (int i = 1 + once; i < argc; i++)
		run(argv[i]);
	CHECK(!ibv_dealloc_pd(pd));
	CHECK(!ibv_close_device(context));
	return 0;
}
