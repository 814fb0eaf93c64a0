// Prints "DEVICE QUERY<tab>VALUE" for the answer to each query verb, on each device.
// A struct is printed as its words, by offset.
//
// Libraries: -lmlx5 -lefa
#include "common.h"

#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>

static const char *device;

static void print(const char *query, int error, const void *answer, size_t size)
{
	printf("%s %s\t%s\n", device, query, errno_name(error < 0 ? errno : error));
	for (size_t at = 0; !error && at + 4 <= size; at += 4)
		printf("%s %s+%zu\t%#x\n", device, query, at, *(const uint32_t *)(answer + at));
}

// Calls a function that fills in "answer".
#define QUERY(type, function, ...) ({ \
	type answer; \
	memset(&answer, 0, sizeof(answer)); \
	print(#function, function(__VA_ARGS__), &answer, sizeof(answer)); \
})

#define TRY(function, ...) print(#function, function(__VA_ARGS__) ? 0 : errno, NULL, 0)
#define VALUE(function, ...) printf("%s %s\t%lld\n", device, #function, (long long)function(__VA_ARGS__))

typedef struct ibv_gid_entry gid_table[32];
typedef char path[256];

static void query_device(struct ibv_context *context)
{
	VALUE(ibv_get_device_index, context->device);
	VALUE(ibv_get_device_guid, context->device);
	VALUE(ibv_is_fork_initialized);
	VALUE((int), context->num_comp_vectors);
	QUERY(struct ibv_device_attr, ibv_query_device, context, &answer);
	QUERY(struct ibv_device_attr_ex, ibv_query_device_ex, context, NULL, &answer);
	QUERY(struct ibv_port_attr, ibv_query_port, context, 1, &answer);
	QUERY(union ibv_gid, ibv_query_gid, context, 1, 0, &answer);
	QUERY(struct ibv_gid_entry, ibv_query_gid_ex, context, 1, 0, &answer, 0);
	QUERY(uint32_t, ibv_query_pkey, context, 1, 0, (uint16_t *)&answer);
	VALUE(ibv_get_pkey_index, context, 1, 0xffff);

	gid_table gids = {};
	ssize_t count = ibv_query_gid_table(context, gids, 32, 0);

	print("ibv_query_gid_table", count < 0 ? -count : 0, gids, count * sizeof(gids[0]));
	print("ibv_query_port of none", ibv_query_port(context, 2, &(struct ibv_port_attr){}), NULL, 0);
	print("ibv_query_rt_values_ex", ibv_query_rt_values_ex(context, &(struct ibv_values_ex){IBV_VALUES_MASK_RAW_CLOCK}), NULL, 0);
}

static void query_objects(struct ibv_context *context)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, QUEUE_DEPTH, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD, .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1}};
	struct ibv_qp *qp = MUST(ibv_create_qp(pd, &init));
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {QUEUE_DEPTH, 1}});

	QUERY(struct ibv_qp_attr, ibv_query_qp, qp, &answer, IBV_QP_STATE | IBV_QP_CAP, &init);
	QUERY(struct ibv_ece, ibv_query_ece, qp, &answer);
	VALUE(ibv_query_qp_data_in_order, qp, IBV_WR_RDMA_WRITE, IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS);
	print("ibv_create_srq", srq ? 0 : errno, NULL, 0);
	if (srq)
		QUERY(struct ibv_srq_attr, ibv_query_srq, srq, &answer);
	QUERY(struct efadv_mr_attr, efadv_query_mr, new_region(pd, PAGE), &answer, sizeof(answer));
	// These are how NCCL and UCX learn what a registration may ask for.
	TRY(ibv_reg_dmabuf_mr, pd, 0, 0, 0, -1, 0);
	TRY(ibv_reg_mr_iova2, pd, map_anonymous(NULL, PAGE), PAGE, 0, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
}

static void query_mlx5(struct ibv_context *context)
{
	struct mlx5dv_context attr;

	memset(&attr, 0, sizeof(attr));
	attr.comp_mask = ~(uint64_t)MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK;
	print("mlx5dv_query_device", mlx5dv_query_device(context, &attr), &attr, sizeof(attr));
	QUERY(struct mlx5dv_port, mlx5dv_query_port, context, 1, &answer);
	QUERY(path, mlx5dv_get_data_direct_sysfs_path, context, answer, sizeof(answer));
	print("mlx5dv_get_clock_info", mlx5dv_get_clock_info(context, &(struct mlx5dv_clock_info){}), NULL, 0);
	TRY(mlx5dv_open_device, context->device, &(struct mlx5dv_context_attr){MLX5DV_CONTEXT_FLAGS_DEVX});
}

int main(void)
{
	for (struct ibv_device **each = MUST(ibv_get_device_list(NULL)); *each; each++) {
		struct ibv_context *context = MUST(ibv_open_device(*each));

		device = ibv_get_device_name(*each);
		query_device(context);
		query_objects(context);
		if (mlx5dv_is_supported(*each))
			query_mlx5(context);
		else
			QUERY(struct efadv_device_attr, efadv_query_device, context, &answer, sizeof(answer));
	}
	return 0;
}
