#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include "client.h"

/* These agree with mlx5_test.go. */
#define DC_ACCESS_KEY 0x0123456789abcdefUL
#define RSS_KEY_BYTE 0x5a
#define DMABUF_OFFSET 0x3000

void case_xrc(void)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_cq *cq = new_cq();
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *target;

	CHECK(xrcd = ibv_open_xrcd(context, &domain));
	struct ibv_srq_init_attr_ex shared = {
		.attr = { .max_wr = 300, .max_sge = 2 }, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = xrcd, .cq = cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
	};
	struct ibv_qp_init_attr_ex receiver = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };

	CHECK(srq = ibv_create_srq_ex(context, &shared));
	CHECK(target = ibv_create_qp_ex(context, &receiver));
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_SEND }, ibv_create_qp_ex);
	CHECK(!ibv_destroy_qp(target) && !ibv_destroy_srq(srq) && !ibv_close_xrcd(xrcd) && !ibv_destroy_cq(cq));
}

static struct ibv_qp *create_initiator(struct ibv_context *device, struct ibv_qp_init_attr_ex *attr)
{
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };

	attr->cap.max_recv_wr = attr->cap.max_recv_sge = 0;
	return mlx5dv_create_qp(device, attr, &dc);
}

void case_dc(void)
{
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = 64, .max_sge = 1 } };
	struct mlx5dv_qp_init_attr dc = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
		.dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = DC_ACCESS_KEY },
	};
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_DRIVER, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };
	struct ibv_qp *target;

	attr.send_cq = attr.recv_cq = new_cq();
	CHECK(attr.srq = ibv_create_srq(pd, &shared));
	CHECK(target = mlx5dv_create_qp(context, &attr, &dc));
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_DRIVER }, create_initiator);
	CHECK(!ibv_destroy_qp(target) && !ibv_destroy_srq(attr.srq) && !ibv_destroy_cq(attr.send_cq));
}

void case_underlay(void)
{
	queue_pairs((struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_UD, .comp_mask = IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.create_flags = IBV_QP_CREATE_SOURCE_QPN, .source_qpn = 77,
	}, ibv_create_qp_ex);
}

void case_rss(void)
{
	struct ibv_cq *cq = new_cq();
	struct ibv_qp_cap cap;
	uint8_t key[40];

	memset(key, RSS_KEY_BYTE, sizeof(key));
	for (unsigned n = 0; nth_size(n, &cap); n++) {
		struct ibv_wq_init_attr queue = {
			.wq_type = IBV_WQT_RQ, .max_wr = cap.max_recv_wr, .max_sge = cap.max_recv_sge, .pd = pd, .cq = cq,
		};
		struct ibv_qp_init_attr_ex attr = {
			.qp_type = IBV_QPT_RAW_PACKET, .pd = pd,
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
			.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, IBV_RX_HASH_SRC_IPV4 },
		};
		struct ibv_wq *wq;
		struct ibv_qp *qp;

		CHECK(wq = ibv_create_wq(context, &queue));
		CHECK(attr.rwq_ind_tbl = ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){ .ind_tbl = &wq }));
		CHECK(qp = ibv_create_qp_ex(context, &attr));
		CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_rwq_ind_table(attr.rwq_ind_tbl) && !ibv_destroy_wq(wq));
	}
	CHECK(!ibv_destroy_cq(cq));
}

void case_flow(void)
{
	struct ibv_qp_init_attr raw = { .qp_type = IBV_QPT_RAW_PACKET, .cap = { 8, 8, 1, 1, 0 } };
	struct ibv_counters *counters;
	struct ibv_flow *flow;
	struct ibv_qp *qp;

	raw.send_cq = raw.recv_cq = new_cq();
	CHECK(qp = ibv_create_qp(pd, &raw));
	CHECK(counters = ibv_create_counters(context, &(struct ibv_counters_init_attr){ 0 }));
	CHECK(!ibv_attach_counters_point_flow(counters, &(struct ibv_counter_attach_attr){ IBV_COUNTER_PACKETS, 1, 0 }, NULL));
	CHECK(!ibv_attach_counters_point_flow(counters, &(struct ibv_counter_attach_attr){ IBV_COUNTER_BYTES, 2, 0 }, NULL));
	struct __attribute__((packed, aligned(8))) {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_counter_action count;
	} rule = {
		{ .size = sizeof(rule), .num_of_specs = 1, .port = 1 },
		{ IBV_FLOW_SPEC_ACTION_COUNT, sizeof(rule.count), counters },
	};

	CHECK(flow = ibv_create_flow(qp, &rule.attr));
	CHECK(!ibv_destroy_flow(flow) && !ibv_destroy_counters(counters) && !ibv_destroy_qp(qp) && !ibv_destroy_cq(raw.send_cq));
}

/* A page holds 64 records. These fill several, and leave them in another order. */
void case_doorbells(void)
{
	struct mlx5dv_cq_init_attr wide = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 128 };
	struct ibv_cq *cqs[150];
	struct ibv_qp_cap cap;
	size_t count = nth_size(1, &cap) ? COUNT(cqs) : 2;

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < count; i++)
			CHECK(cqs[i] = ibv_cq_ex_to_cq(mlx5dv_create_cq(context, &(struct ibv_cq_init_attr_ex){ .cqe = 40 }, &wide)));
		CHECK(!ibv_resize_cq(cqs[0], 100));
		for (size_t i = 0; i < count; i++)
			CHECK(!ibv_destroy_cq(cqs[i * 7 % count]));
	}
}

void case_device_memory(void)
{
	struct ibv_dm *dm;

	CHECK(dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 10000 }));
	CHECK(!ibv_free_dm(dm));
}

void case_pages(void)
{
	struct mlx5dv_devx_uar *blueflame, *uncached;
	struct mlx5dv_var *var;
	struct mlx5dv_pp *pacing;
	char rate[16] = { 0 };
	void *page;

	CHECK(blueflame = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF));
	CHECK(uncached = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED));
	CHECK(var = mlx5dv_alloc_var(context, 0));
	CHECK((page = mmap(NULL, var->length, PROT_WRITE, MAP_SHARED, context->cmd_fd, var->mmap_off)) != MAP_FAILED);
	CHECK(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, context->cmd_fd, var->mmap_off + 100 * 4096) == MAP_FAILED && errno == EINVAL);
	CHECK(pacing = mlx5dv_pp_alloc(context, sizeof(rate), rate, 0));
	CHECK(!munmap(page, var->length));
	mlx5dv_pp_free(pacing);
	mlx5dv_free_var(var);
	mlx5dv_devx_free_uar(uncached);
	mlx5dv_devx_free_uar(blueflame);
}

/* On a kernel with no UAR objects, a thread domain's page is allocated by mapping it. */
void case_legacy_uar(void)
{
	struct ibv_td *td;

	CHECK(td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }));
	CHECK(!ibv_dealloc_td(td));
}

static void devx_memory(void)
{
	struct mlx5dv_devx_umem_in gpu = {
		.addr = (void *)DMABUF_OFFSET, .size = 1 << 30, .access = IBV_ACCESS_LOCAL_WRITE, .pgsz_bitmap = 4096,
		.comp_mask = MLX5DV_UMEM_MASK_DMABUF, .dmabuf_fd = open_dmabuf(),
	};
	struct mlx5dv_devx_umem *ring, *constant, *remote;

	CHECK(ring = mlx5dv_devx_umem_reg(context, (char *)allocate_pages(20000) + 64, 19000, IBV_ACCESS_LOCAL_WRITE));
	CHECK(constant = mlx5dv_devx_umem_reg(context, allocate_pages(4096), 8, 0));
	CHECK(!mlx5dv_devx_umem_reg(context, allocate_pages(4096), 4096, IBV_ACCESS_ON_DEMAND) && errno == EINVAL);
	CHECK(remote = mlx5dv_devx_umem_reg_ex(context, &gpu));
	CHECK(!close(gpu.dmabuf_fd));
	CHECK(!mlx5dv_devx_umem_dereg(ring) && !mlx5dv_devx_umem_dereg(constant) && !mlx5dv_devx_umem_dereg(remote));
}

void case_devx(void)
{
	uint32_t command[64] = { 0x12345678, [63] = 1 }, answer[64], eqn;
	struct mlx5dv_devx_event_channel *events;
	struct mlx5dv_devx_cmd_comp *answers;
	struct mlx5dv_devx_obj *object;
	uint16_t kinds[] = { 1, 2, 3, 4, 5 };
	int counter = open_eventfd();

	devx_memory();
	CHECK(!mlx5dv_devx_general_cmd(context, command, sizeof(command), answer, sizeof(answer)));
	CHECK(!mlx5dv_devx_query_eqn(context, 0, &eqn) && eqn == 1);
	CHECK(object = mlx5dv_devx_obj_create(context, command, sizeof(command), answer, sizeof(answer)));
	CHECK(!mlx5dv_devx_obj_modify(object, command, sizeof(command), answer, sizeof(answer)));
	CHECK(!mlx5dv_devx_obj_query(object, command, sizeof(command), answer, sizeof(answer)));

	CHECK(answers = mlx5dv_devx_create_cmd_comp(context));
	CHECK(!mlx5dv_devx_obj_query_async(object, command, sizeof(command), sizeof(answer), 1, answers));
	CHECK(events = mlx5dv_devx_create_event_channel(context, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA));
	CHECK(!mlx5dv_devx_subscribe_devx_event(events, object, sizeof(kinds), kinds, 9));
	CHECK(!mlx5dv_devx_subscribe_devx_event_fd(events, counter, object, 1));

	mlx5dv_devx_destroy_event_channel(events);
	mlx5dv_devx_destroy_cmd_comp(answers);
	CHECK(!mlx5dv_devx_obj_destroy(object) && !close(counter));
}
