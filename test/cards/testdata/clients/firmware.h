// Queues that are made by firmware commands. The offsets, in bits, are those of NVSHMEM's and NCCL's mlx5_ifc.h.
#include "gpu.h"

#include <infiniband/mlx5dv.h>

enum { QPC = 0xc0, PATH = QPC + 0xc0, CQC = 0x80, RC = 0, DCI = 5, LOG_DEPTH = 6, DEPTH = 1 << LOG_DEPTH, BLOCK = 64, PART = 65536 };
enum { RST2INIT = 0x502, INIT2RTR, RTR2RTS, RTS2RTS, TO_ERROR = 0x507, TO_RESET = 0x50a, QUERY_QP, INIT2INIT = 0x50e };

struct command {
	uint8_t bytes[464];
};

static void put(struct command *c, int offset, int width, uint64_t value)
{
	for (int bit = offset + width - 1; bit >= offset; bit--, value >>= 1)
		c->bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
}

static uint64_t get(const uint8_t *bytes, int offset, int width)
{
	uint64_t value = 0;

	for (int bit = offset; bit < offset + width; bit++)
		value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

static struct command about(int opcode, uint32_t number)
{
	struct command c = {};

	put(&c, 0, 16, opcode);
	put(&c, 0x48, 24, number);
	return c;
}

static struct {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint32_t pdn;
	union ibv_gid gid;
	struct mlx5_wqe_av av;
	bool on_gpu;
} card;

static void open_card(bool on_gpu)
{
	struct mlx5dv_pd pd;
	struct mlx5dv_ah ah;

	card.pd = MUST(ibv_alloc_pd(card.context = MUST(open_device())));
	CHECK(ibv_query_gid(card.context, 1, gid_index(), &card.gid) == 0);
	// Both libraries learn the peer's link address from an address handle.
	struct ibv_ah_attr attr = {.is_global = 1, .port_num = 1, .dlid = 0xc000, .grh = {.dgid = card.gid, .sgid_index = gid_index(), .hop_limit = 255}};
	struct mlx5dv_obj object = {.pd = {card.pd, &pd}, .ah = {MUST(ibv_create_ah(card.pd, &attr)), &ah}};

	CHECK_EQUAL(mlx5dv_init_obj(&object, MLX5DV_OBJ_PD | MLX5DV_OBJ_AH), 0);
	card.pdn = pd.pdn, card.av = *ah.av, card.on_gpu = on_gpu;
	CHECK_EQUAL(ibv_destroy_ah(object.ah.in), 0);
	if (on_gpu)
		gpu_open();
}

struct memory {
	char *at;
	struct mlx5dv_devx_umem *umem;
};

static struct memory new_memory(void)
{
	struct mlx5dv_devx_umem_in in = {.size = PART, .access = IBV_ACCESS_LOCAL_WRITE, .pgsz_bitmap = ~0xfffull};
	char *at = in.addr = map_anonymous(NULL, PART);

	if (card.on_gpu) {
		struct video video = gpu_new_video(PART);

		at = video.at, in.addr = NULL, in.dmabuf_fd = video.dmabuf, in.comp_mask = MLX5DV_UMEM_MASK_DMABUF;
	}
	memset(at, 0, PART);
	return (struct memory){at, MUST(mlx5dv_devx_umem_reg_ex(card.context, &in))};
}

// The send queue lies first in its memory, after any receive queue, and both records in the last block.
struct queue {
	struct memory ring, completions;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_obj *cq, *qp;
	uint32_t number, send_at;
	uint16_t posted;
	bool collapsed;
};

static uint32_t create_cq(struct queue *q)
{
	struct command c = about(0x400, 0);
	uint8_t out[16] = {};
	uint32_t eqn;

	CHECK_EQUAL(mlx5dv_devx_query_eqn(card.context, 0, &eqn), 0);
	memset(q->completions.at, 0xff, DEPTH * BLOCK);
	put(&c, 0x2c0, 32, q->completions.umem->umem_id), put(&c, 0x2e0, 1, 1);
	put(&c, CQC + 6, 1, 1), put(&c, CQC + 0x20, 32, q->completions.umem->umem_id), put(&c, CQC + 0x1c0, 64, PART - BLOCK);
	put(&c, CQC + 0xb, 1, q->collapsed), put(&c, CQC + 0xe, 1, 1), put(&c, CQC + 0x63, 5, LOG_DEPTH);
	put(&c, CQC + 0x68, 24, q->uar->page_id), put(&c, CQC + 0xb8, 8, eqn), put(&c, CQC + 0xc3, 5, q->collapsed ? 4 : 0);
	q->cq = MUST(mlx5dv_devx_obj_create(card.context, c.bytes, 272, out, sizeof(out)));
	return get(out, 0x48, 24);
}

// With a shared receive queue it is made as NVSHMEM does, and otherwise as NCCL does. It returns an errno.
static int create_queue(struct queue *q, int service, uint32_t srqn)
{
	*q = (struct queue){new_memory(), new_memory(), MUST(mlx5dv_devx_alloc_uar(card.context, MLX5DV_UAR_ALLOC_TYPE_NC)), .collapsed = srqn};
	struct command c = about(0x500, 0);
	uint32_t cqn = create_cq(q);
	uint8_t out[16] = {};

	put(&c, 0x840, 32, q->ring.umem->umem_id), put(&c, 0x860, 1, 1);
	put(&c, QPC + 8, 8, service), put(&c, QPC + 0x28, 24, card.pdn), put(&c, QPC + 0x68, 24, q->uar->page_id);
	put(&c, QPC + 0x3e8, 24, cqn), put(&c, QPC + 0x4e8, 24, cqn), put(&c, QPC + 0x51, 4, LOG_DEPTH), put(&c, QPC + 0x88, 24, 1);
	put(&c, QPC + 0x683, 1, 1), put(&c, QPC + 0x720, 32, q->ring.umem->umem_id), put(&c, QPC + 0x500, 64, PART - BLOCK);
	if (srqn)
		put(&c, QPC + 0x13, 2, 3), put(&c, QPC + 0x565, 3, 1), put(&c, QPC + 0x568, 24, srqn);
	else
		put(&c, QPC + 0x49, 4, LOG_DEPTH), q->send_at = DEPTH * 16;
	q->qp = mlx5dv_devx_obj_create(card.context, c.bytes, 272, out, sizeof(out));
	q->number = get(out, 0x48, 24);
	return q->qp ? 0 : errno;
}

static void modify(const struct queue *q, const struct command *c, size_t length)
{
	uint8_t out[16] = {};

	CHECK_EQUAL(mlx5dv_devx_obj_modify(q->qp, c->bytes, length, out, sizeof(out)), 0);
}

static struct command with_access(int opcode, uint32_t number)
{
	struct command c = about(opcode, number);

	put(&c, QPC + 0x48c, 4, 3), put(&c, QPC + 0x490, 3, 7);
	return c;
}

static struct command to_rtr(uint32_t number, uint32_t peer, const union ibv_gid *gid, const uint8_t *mac)
{
	struct command c = about(INIT2RTR, number);

	put(&c, QPC + 0x40, 3, 5), put(&c, QPC + 0x43, 5, 30);
	if (gid) {
		put(&c, QPC + 0xa8, 24, peer), put(&c, QPC + 0x4a3, 5, 12), put(&c, QPC + 0x488, 3, 4);
		put(&c, PATH + 0x58, 8, 255), put(&c, PATH + 0x48, 8, gid_index()), put(&c, PATH + 0x110, 16, 0xc000);
		memcpy(c.bytes + (PATH + 0x80) / 8, gid, 16), memcpy(c.bytes + (PATH + 0x130) / 8, mac, 6);
	}
	return c;
}

static void bring_to_init(const struct queue *q)
{
	struct command c = with_access(RST2INIT, q->number);

	put(&c, PATH + 0x128, 8, 1), put(&c, QPC + 0x13, 2, 3);
	modify(q, &c, 272);
}

// A DC initiator has no peer.
static void bring_to_rts(const struct queue *q, uint32_t peer)
{
	struct command rtr = to_rtr(q->number, peer, peer ? &card.gid : NULL, card.av.rmac), rts = about(RTR2RTS, q->number);

	modify(q, &rtr, 272);
	put(&rts, QPC + 0x388, 3, 4), put(&rts, QPC + 0x38d, 3, 7), put(&rts, QPC + 0x390, 3, 7), put(&rts, PATH + 0x40, 5, 20);
	modify(q, &rts, 272);
}

// Posts a write and waits for it, as a GPU's thread would. It returns the completion's opcode.
static int write_through(struct queue *q, const struct mlx5_wqe_av *av, struct range from, struct range to)
{
	uint16_t index = q->posted;
	char *wqe = q->ring.at + q->send_at + index % DEPTH * BLOCK, *at = wqe + 16;

	if (av)
		at = mempcpy(at, av, sizeof(*av));
	*(struct mlx5_wqe_raddr_seg *)at = (struct mlx5_wqe_raddr_seg){htobe64(to.address), htobe32(to.rkey)};
	mlx5dv_set_data_seg((void *)(at + 16), from.length, from.lkey, from.address);
	mlx5dv_set_ctrl_seg((void *)wqe, index, MLX5_OPCODE_RDMA_WRITE, 0, q->number, MLX5_WQE_CTRL_CQ_UPDATE, (at + 32 - wqe) / 16, 0, 0);
	q->posted += av ? 2 : 1;
	volatile struct mlx5_cqe64 *cqe = (void *)(q->completions.at + (q->collapsed ? 0 : index % DEPTH * BLOCK));

	cqe->op_own = 0xff;
	__atomic_store_n((uint32_t *)(q->ring.at + PART - BLOCK) + 1, htobe32(q->posted), __ATOMIC_SEQ_CST);
	*(volatile uint64_t *)q->uar->reg_addr = *(uint64_t *)wqe;
	for (time_t deadline = time(NULL) + PATIENCE_SECONDS; cqe->op_own == 0xff; usleep(200))
		CHECK(time(NULL) < deadline);
	return cqe->op_own >> 4;
}
