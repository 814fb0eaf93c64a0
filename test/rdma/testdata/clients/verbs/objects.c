// Objects and operations beyond regions and RC writes.
#include "cases.h"

#include <linux/capability.h>
#include <sys/syscall.h>

#define GRH_SIZE 40
#define QKEY 0x11111111

CASE(objects, atomics)
{
	struct ibv_mr *result = new_region(loop->pd, 8);
	uint64_t *counter = (uint64_t *)map_anonymous(NULL, PAGE) + 3, *before = result->addr;
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, counter, 8, READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
	struct ibv_sge sge = {(uintptr_t)before, 8, result->lkey};
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &sge, .num_sge = 1,
		.wr.atomic = {.remote_addr = (uintptr_t)counter, .compare_add = 2, .rkey = mr->rkey},
	};

	*counter = 40;
	CHECK_EQUAL(ibv_post_send(loop->initiator, &wr, &bad), 0);
	COMPLETE(loop->cq);
	CHECK(*before == 40 && *counter == 42);

	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.wr.atomic.compare_add = 42;
	wr.wr.atomic.swap = 7;
	CHECK_EQUAL(ibv_post_send(loop->initiator, &wr, &bad), 0);
	COMPLETE(loop->cq);
	CHECK(*before == 42 && *counter == 7);
}

static void check_window(struct loop *loop, enum ibv_mw_type type)
{
	char *buffer = map_anonymous(NULL, 4 * PAGE), *inside = buffer + PAGE + 9;
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, buffer, 4 * PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	struct ibv_mw *mw = MUST(ibv_alloc_mw(loop->pd, type));
	struct ibv_mw_bind_info info = {mr, (uintptr_t)inside, PAGE, IBV_ACCESS_REMOTE_WRITE};
	struct range window = {(uintptr_t)inside, PAGE, .rkey = ibv_inc_rkey(mw->rkey)};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_BIND_MW, .bind_mw = {mw, window.rkey, info}};

	if (type == IBV_MW_TYPE_1)
		CHECK_EQUAL(ibv_bind_mw(loop->target, mw, &(struct ibv_mw_bind){.bind_info = info}), 0);
	else
		CHECK_EQUAL(ibv_post_send(loop->target, &wr, &bad), 0);
	COMPLETE(loop->cq);
	device_fill(loop, window, 1);
	CHECK_PATTERN(inside, PAGE, 1);
	// The process exits with the window bound, which teardown must cope with.
}

CASE(objects, window_type_1)
{
	check_window(loop, IBV_MW_TYPE_1);
}

CASE(objects, window_type_2)
{
	check_window(loop, IBV_MW_TYPE_2);
}

static struct ibv_qp *new_datagram_qp(struct loop *loop)
{
	struct ibv_qp_init_attr init = {
		.send_cq = loop->cq, .recv_cq = loop->cq, .qp_type = IBV_QPT_UD, .sq_sig_all = 1, .cap = {4, 4, 1, 1},
	};

	return MUST(ibv_create_qp(loop->pd, &init));
}

static int set_qkey(struct ibv_qp *qp, uint32_t qkey)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = qkey};

	return ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
}

CASE(objects, datagrams_and_multicast)
{
	struct ibv_qp *qp = new_datagram_qp(loop);
	struct ibv_mr *source = new_region(loop->pd, 200), *target = new_region(loop->pd, GRH_SIZE + 200);
	struct address self = address_of(qp);
	struct ibv_ah_attr route = {
		.port_num = 1, .dlid = self.lid, .is_global = 1, .grh = {.dgid = self.gid, .sgid_index = gid_index(), .hop_limit = 1},
	};
	struct ibv_sge sge = {(uintptr_t)source->addr, source->length, source->lkey};
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1, .wr.ud = {MUST(ibv_create_ah(loop->pd, &route)), self.qpn, QKEY},
	};

	CHECK_EQUAL(set_qkey(qp, QKEY), 0);
	CHECK_EQUAL(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE), 0);
	CHECK_EQUAL(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
	fill(source->addr, 200, 1);
	post_receive(qp, range_of(target));
	CHECK_EQUAL(ibv_post_send(qp, &wr, &bad), 0);
	COMPLETE(loop->cq);
	COMPLETE(loop->cq);
	CHECK_PATTERN((char *)target->addr + GRH_SIZE, 200, 1);
	CHECK_EQUAL(ibv_destroy_ah(wr.wr.ud.ah), 0);

	union ibv_gid group = {.raw = {0xff, 0x12, [15] = 0x77}};

	CHECK_EQUAL(ibv_attach_mcast(qp, &group, 0xc001), 0);
	CHECK_EQUAL(ibv_destroy_qp(qp), EBUSY);
	CHECK_EQUAL(ibv_detach_mcast(qp, &group, 0xc001), 0);
	// The process exits while attached.
	CHECK_EQUAL(ibv_attach_mcast(qp, &group, 0xc001), 0);
}

// The caller's capabilities count, which are not the Sentry's.
CASE(objects, controlled_qkey)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[2] = {0};

	CHECK_EQUAL(set_qkey(new_datagram_qp(loop), 0x80000001), 0);
	CHECK(syscall(SYS_capset, &header, none) == 0);
	// Having changed its credentials, the process may write to no older context.
	struct loop unprivileged = open_loop();

	CHECK_EQUAL(set_qkey(new_datagram_qp(&unprivileged), 0x80000001), EPERM);
	CHECK_EQUAL(set_qkey(new_datagram_qp(&unprivileged), QKEY), 0);
}

CASE(objects, extended_cq_and_qp)
{
	struct ibv_cq_ex *cq = MUST(ibv_create_cq_ex(loop->context, &(struct ibv_cq_init_attr_ex){.cqe = 8}));
	struct ibv_qp_init_attr_ex init = {
		.send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1},
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = loop->pd, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = MUST(ibv_create_qp_ex(loop->context, &init)), *peer = create_qp(loop->pd, loop->cq, NULL);
	struct ibv_qp_ex *builder = MUST(ibv_qp_to_qp_ex(qp));
	struct ibv_mr *source = new_region(loop->pd, PAGE), *target = new_region(loop->pd, PAGE);
	int error;

	connect_qp(qp, address_of(peer));
	connect_qp(peer, address_of(qp));
	fill(source->addr, PAGE, 1);
	ibv_wr_start(builder);
	builder->wr_id = 77;
	builder->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(builder, target->rkey, (uintptr_t)target->addr);
	ibv_wr_set_sge(builder, source->lkey, (uintptr_t)source->addr, PAGE);
	CHECK_EQUAL(ibv_wr_complete(builder), 0);
	while ((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) == ENOENT)
		usleep(500);
	CHECK(error == 0 && cq->status == IBV_WC_SUCCESS && cq->wr_id == 77);
	ibv_end_poll(cq);
	CHECK_PATTERN(target->addr, PAGE, 1);
}

CASE(rxe, resize_srq)
{
	struct ibv_srq *srq = MUST(ibv_create_srq(loop->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4, .max_sge = 1}}));
	struct ibv_mr *source = new_region(loop->pd, 100), *target = new_region(loop->pd, 100);
	struct ibv_sge sge = {(uintptr_t)target->addr, 100, target->lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
	struct ibv_srq_attr attr = {.max_wr = 500};

	connect_loop(loop, srq);
	CHECK_EQUAL(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR), 0);
	CHECK(ibv_query_srq(srq, &attr) == 0 && attr.max_wr >= 500);
	CHECK_EQUAL(ibv_post_srq_recv(srq, &wr, &bad), 0);
	fill(source->addr, 100, 1);
	post(loop->initiator, IBV_WR_SEND, range_of(source), (struct range){0});
	COMPLETE(loop->cq);
	COMPLETE(loop->cq);
	CHECK_PATTERN(target->addr, 100, 1);
}
