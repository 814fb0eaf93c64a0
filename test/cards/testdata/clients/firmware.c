// Sends the firmware commands of NVSHMEM's IBGDA ("ibgda") and of NCCL's GIN ("gin"), with the queues in the
// GPU's memory. "bypass ADDRESS" tries to get round a rule, and "flood" writes until it is revoked.
// Libraries: -lmlx5
#include "firmware.h"

#include <arpa/inet.h>

static const uint64_t access_key = 0x5623ceaf;

static uint64_t capability(int page, int offset, int width)
{
	struct command c = about(0x100, 0);
	uint8_t out[4112] = {};

	put(&c, 0x30, 16, page << 1 | 1);
	CHECK_EQUAL(mlx5dv_devx_general_cmd(card.context, c.bytes, 16, out, sizeof(out)), 0);
	return get(out, 0x80 + offset, width);
}

static void check_write(struct queue *q, const struct mlx5_wqe_av *av, unsigned seed)
{
	struct ibv_mr *from = new_region(card.pd, PART), *to = new_region(card.pd, PART);

	fill(from->addr, PART, seed);
	CHECK_EQUAL(write_through(q, av, range_of(from), range_of(to)), MLX5_CQE_REQ);
	CHECK_PATTERN(to->addr, PART, seed);
}

static void destroy_queue(struct queue *q)
{
	CHECK_EQUAL(mlx5dv_devx_obj_destroy(q->qp) | mlx5dv_devx_obj_destroy(q->cq), 0);
	CHECK_EQUAL(mlx5dv_devx_umem_dereg(q->ring.umem) | mlx5dv_devx_umem_dereg(q->completions.umem), 0);
}

static struct ibv_srq *new_srq(uint32_t *number)
{
	struct ibv_srq *srq = MUST(ibv_create_srq(card.pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 16, .max_sge = 1}}));
	struct mlx5dv_srq dv = {.comp_mask = MLX5DV_SRQ_MASK_SRQN};

	CHECK_EQUAL(mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {srq, &dv}}, MLX5DV_OBJ_SRQ), 0);
	*number = dv.srqn;
	return srq;
}

// NVSHMEM's DC target comes by verbs.
static struct ibv_qp *new_target(struct ibv_srq *srq)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(card.context, 16, NULL, NULL, 0));
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_DRIVER, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = card.pd,
	};
	struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = {MLX5DV_DCTYPE_DCT, {access_key}}};
	struct ibv_qp *target = MUST(mlx5dv_create_qp(card.context, &init, &dc));
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024, .min_rnr_timer = 12,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = card.gid, .sgid_index = gid_index(), .hop_limit = 255}},
	};

	CHECK_EQUAL(ibv_modify_qp(target, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), 0);
	attr.qp_state = IBV_QPS_RTR;
	CHECK_EQUAL(ibv_modify_qp(target, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER), 0);
	return target;
}

static void connect_pair(struct queue pair[2], uint32_t srqn)
{
	for (int i = 0; i < 2; i++) {
		CHECK_EQUAL(create_queue(&pair[i], RC, srqn), 0);
		bring_to_init(&pair[i]);
		if (!srqn) {
			struct command again = with_access(INIT2INIT, pair[i].number);

			put(&again, 0x80, 32, 1 << 1 | 1 << 3 | 1 << 4 | 1 << 16), put(&again, PATH + 0x128, 8, 1);
			modify(&pair[i], &again, 464);
		}
	}
	for (int i = 0; i < 2; i++)
		bring_to_rts(&pair[i], pair[!i].number);
}

static void ibgda(void)
{
	struct queue pair[2], initiator;
	uint32_t srqn;

	CHECK_EQUAL(capability(0, 0x1fc, 4), 1); // cqe_version
	CHECK_EQUAL(capability(0, 0x26b, 5), 9); // log_bf_reg_size
	CHECK(capability(3, 0xb0, 16)); // atomic_size_qp
	struct ibv_qp *target = new_target(new_srq(&srqn));
	struct mlx5_wqe_av av = card.av;

	connect_pair(pair, srqn);
	CHECK_EQUAL(create_queue(&initiator, DCI, srqn), 0);
	bring_to_init(&initiator);
	bring_to_rts(&initiator, 0);
	av.key.dc_key = htobe64(access_key), av.dqp_dct = htobe32(target->qp_num | MLX5_EXTENDED_UD_AV);
	for (unsigned seed = 1; seed < 4; seed++)
		check_write(&pair[seed % 2], NULL, seed), check_write(&initiator, &av, seed);
	destroy_queue(&pair[0]), destroy_queue(&pair[1]), destroy_queue(&initiator);
}

static int state_of(const struct queue *q)
{
	struct command c = about(QUERY_QP, q->number);
	uint8_t out[272] = {};

	CHECK_EQUAL(mlx5dv_devx_obj_query(q->qp, c.bytes, 16, out, sizeof(out)), 0);
	return get(out, QPC, 4);
}

static void gin(void)
{
	struct command address = about(0x760, 0);
	struct queue pair[2];
	uint8_t out[48] = {};

	CHECK(capability(0, 0x23f, 1) && capability(0, 0x290, 16) && capability(4, 0xd0, 16)); // rc, max_wqe_sz_sq, a UDP port
	put(&address, 0x40, 16, gid_index());
	CHECK_EQUAL(mlx5dv_devx_general_cmd(card.context, address.bytes, 16, out, sizeof(out)), 0);
	CHECK_EQUAL(get(out, 0x80 + 0xd8, 8), 2); // RoCE v2
	connect_pair(pair, 0);
	struct command retune = with_access(RTS2RTS, pair[0].number), error = about(TO_ERROR, pair[0].number), reset = about(TO_RESET, pair[0].number);

	put(&retune, 0x80, 32, 1 << 1 | 1 << 3 | 1 << 17 | 1 << 23), put(&retune, PATH + 0x48, 8, gid_index()), put(&retune, PATH + 0x10a, 6, 26);
	modify(&pair[0], &retune, 464);
	for (unsigned seed = 1; seed < 4; seed++)
		check_write(&pair[seed % 2], NULL, seed);
	CHECK_EQUAL(state_of(&pair[0]), 3);
	modify(&pair[0], &error, 16), modify(&pair[0], &reset, 16);
	CHECK_EQUAL(state_of(&pair[0]), 0);
	destroy_queue(&pair[0]), destroy_queue(&pair[1]);
}

// Connects a queue pair that a verb has made.
static int connect_by_command(const union ibv_gid *gid, const uint8_t *mac)
{
	struct ibv_qp *qp = create_qp(card.pd, MUST(ibv_create_cq(card.context, 8, NULL, NULL, 0)), NULL);
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	struct command c = to_rtr(qp->qp_num, 9, gid, mac);
	uint8_t out[16] = {};

	CHECK_EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), 0);
	return mlx5dv_devx_qp_modify(qp, c.bytes, 272, out, sizeof(out));
}

static void report(const char *what, int error)
{
	printf("%s %s\n", what, error ? errno_name(error) : "ok");
	fflush(stdout);
}

static void bypass(const char *address)
{
	union ibv_gid other = {.raw = {[10] = 0xff, 0xff}};
	struct command raw = about(0x904, 0);
	struct queue initiator;
	uint8_t out[16];

	CHECK(inet_pton(AF_INET, address, other.raw + 12));
	report("peer", connect_by_command(&other, card.av.rmac));
	report("link address", connect_by_command(&card.gid, (uint8_t[6]){2, 0, 0x5e, 0, 0x53, 0x99}));
	report("DC", create_queue(&initiator, DCI, 0));
	report("raw queue", mlx5dv_devx_obj_create(card.context, raw.bytes, 272, out, sizeof(out)) ? 0 : errno);
}

static void flood(void)
{
	struct ibv_mr *region = new_region(card.pd, PART);
	struct queue pair[2];

	connect_pair(pair, 0);
	report("early deregistration", mlx5dv_devx_umem_dereg(pair[0].ring.umem));
	puts("flooding"), fflush(stdout);
	while (write_through(&pair[0], NULL, range_of(region), range_of(region)) == MLX5_CQE_REQ)
		;
	pause();
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	open_card(!strcmp(argv[1], "ibgda") || !strcmp(argv[1], "gin"));
	if (!strcmp(argv[1], "bypass"))
		return bypass(argv[2]), 0;
	(!strcmp(argv[1], "ibgda") ? ibgda : !strcmp(argv[1], "gin") ? gin : flood)();
	puts("= ok");
	return 0;
}
