/* The cases that need no vendor's library. */
#include "client.h"

#define READ_WRITE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

void case_regions(void)
{
	char *buffer = allocate_pages(2 << 20);
	struct ibv_mr *whole, *part;

	CHECK(whole = ibv_reg_mr(pd, buffer, 2 << 20, READ_WRITE));
	CHECK(part = ibv_reg_mr(pd, buffer + 4000, 5000, IBV_ACCESS_REMOTE_READ));
	CHECK(!ibv_dereg_mr(whole));
	CHECK(!ibv_dereg_mr(part));
}

void case_reregister(void)
{
	struct ibv_mr *mr;

	CHECK(mr = ibv_reg_mr(pd, allocate_pages(8192), 8192, IBV_ACCESS_REMOTE_READ));
	CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL, allocate_pages(20000), 20000,
			    READ_WRITE));
	CHECK(!ibv_dereg_mr(mr));
}

void case_dmabuf(void)
{
	int dmabuf = open_dmabuf(), other = open_eventfd();
	struct ibv_mr *mr;

	/* NCCL's probe, which takes EBADF for support. */
	CHECK(!ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0) && errno == EBADF);
	CHECK(!ibv_reg_dmabuf_mr(pd, 0, 4096, 0, other, 0) && errno == EINVAL);
	/* The host has an fd with this number, and the sandbox has none. */
	CHECK(!ibv_reg_dmabuf_mr(pd, 0, 4096, 0, 101, 0) && errno == EBADF);

	CHECK(mr = ibv_reg_dmabuf_mr(pd, 4096, 80UL << 30, 0x7f0000000000, dmabuf, READ_WRITE));
	CHECK(!close(dmabuf) && !close(other));
	CHECK(!ibv_dereg_mr(mr));
}

void case_gpu_address(void)
{
	CHECK(!ibv_reg_mr(pd, (void *)0x7e0000000000, 2 << 20, READ_WRITE) && errno == EFAULT);
}

void case_cq(void)
{
	struct ibv_comp_channel *channel;
	struct ibv_qp_cap cap;
	struct ibv_cq *cq;

	CHECK(channel = ibv_create_comp_channel(context));
	for (unsigned n = 0; nth_size(n, &cap); n++) {
		CHECK(cq = ibv_create_cq(context, cap.max_send_wr * (1 + n / 8), NULL, n % 2 ? NULL : channel, 0));
		CHECK(!ibv_req_notify_cq(cq, 0));
		CHECK(!ibv_destroy_cq(cq));
	}
	CHECK(!ibv_destroy_comp_channel(channel));
}

void case_resize(void)
{
	struct ibv_qp_cap cap;

	for (unsigned n = 0; nth_size(n, &cap); n++) {
		struct ibv_cq *cq = new_cq();

		CHECK(!ibv_resize_cq(cq, cap.max_send_wr));
		CHECK(cq->cqe >= (int)cap.max_send_wr);
		CHECK(!ibv_destroy_cq(cq));
	}
}

static void to_init(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };

	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

void queue_pairs(struct ibv_qp_init_attr_ex attr, struct ibv_qp *(*create)(struct ibv_context *, struct ibv_qp_init_attr_ex *))
{
	struct ibv_cq *cq = new_cq();
	struct ibv_qp *qp;

	attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
	attr.pd = pd;
	attr.send_cq = attr.recv_cq = cq;
	for (unsigned n = 0; nth_size(n, &attr.cap); n++) {
		struct ibv_qp_init_attr_ex copy = attr;

		if (attr.qp_type == IBV_QPT_XRC_SEND)
			copy.cap.max_recv_wr = 0;
		CHECK(qp = create(context, &copy));
		to_init(qp);
		CHECK(!ibv_destroy_qp(qp));
	}
	CHECK(!ibv_destroy_cq(cq));
}

void case_rc(void)
{
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_RC }, ibv_create_qp_ex);
}

void case_uc(void)
{
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_UC }, ibv_create_qp_ex);
}

void case_ud(void)
{
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_UD }, ibv_create_qp_ex);
}

void case_raw(void)
{
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_RAW_PACKET }, ibv_create_qp_ex);
}

void case_srq(void)
{
	struct ibv_srq *srq = NULL;
	struct ibv_qp_cap cap;

	for (unsigned n = 0; nth_size(n, &cap); n++) {
		struct ibv_srq_init_attr attr = { .attr = { .max_wr = cap.max_recv_wr, .max_sge = cap.max_recv_sge } };

		if ((int)attr.attr.max_sge > limits.max_srq_sge)
			attr.attr.max_sge = limits.max_srq_sge;
		CHECK(!srq || !ibv_destroy_srq(srq));
		CHECK(srq = ibv_create_srq(pd, &attr));
	}
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_RC, .srq = srq }, ibv_create_qp_ex);
	CHECK(!ibv_destroy_srq(srq));
}
