#include <infiniband/efadv.h>

#include "client.h"

static struct ibv_qp *create_srd(struct ibv_context *device, struct ibv_qp_init_attr_ex *attr)
{
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

	return efadv_create_qp_ex(device, attr, &srd, sizeof(srd));
}

void case_srd(void)
{
	queue_pairs((struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_DRIVER }, create_srd);
}

void case_efa_queries(void)
{
	struct ibv_ah_attr route = { .is_global = 1, .port_num = 1 };
	struct efadv_device_attr device;
	struct efadv_mr_attr region;
	struct ibv_mr *mr;
	struct ibv_ah *ah;

	CHECK(!efadv_query_device(context, &device, sizeof(device)));
	CHECK(device.max_rq_wr == 32768 && device.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE);

	CHECK(mr = ibv_reg_mr(pd, allocate_pages(4096), 4096, IBV_ACCESS_LOCAL_WRITE));
	CHECK(!efadv_query_mr(mr, &region, sizeof(region)));
	CHECK(region.recv_ic_id == 11 && region.rdma_read_ic_id == 12 && region.rdma_recv_ic_id == 13);
	CHECK(!ibv_dereg_mr(mr));

	CHECK(ah = ibv_create_ah(pd, &route));
	CHECK(!ibv_destroy_ah(ah));
}
