// Verbs on regions that Soft-RoCE's driver has and its provider lacks, sent by hand.
#include "cases.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#define IN(id, value) {.attr_id = (id), .len = 8, .flags = UVERBS_ATTR_F_MANDATORY, .data = (value)}
#define OUT(id, place) {.attr_id = (id), .len = sizeof(place), .flags = UVERBS_ATTR_F_MANDATORY, .data = (uintptr_t)&(place)}
#define HANDLE(id, handle) {.attr_id = (id), .flags = UVERBS_ATTR_F_MANDATORY, .data = (handle)}

#define CALL_MR_METHOD(method, ...) ({ \
	struct ib_uverbs_attr list[] = {__VA_ARGS__}; \
	struct { \
		struct ib_uverbs_ioctl_hdr header; \
		char attrs[sizeof(list)]; \
	} request = {{ \
		.length = sizeof(request), .num_attrs = sizeof(list) / sizeof(list[0]), \
		.driver_id = RDMA_DRIVER_RXE, .object_id = UVERBS_OBJECT_MR, .method_id = (method), \
	}}; \
	memcpy(request.attrs, list, sizeof(list)); \
	ioctl(loop->context->cmd_fd, RDMA_VERBS_IOCTL, &request); \
})

CASE(rxe, query_mr)
{
	struct ibv_mr *mr = new_region(loop->pd, 3 * PAGE + 5);
	uint32_t lkey, rkey;
	uint64_t length, iova;

	CHECK(CALL_MR_METHOD(UVERBS_METHOD_QUERY_MR, HANDLE(UVERBS_ATTR_QUERY_MR_HANDLE, mr->handle),
			     OUT(UVERBS_ATTR_QUERY_MR_RESP_LKEY, lkey), OUT(UVERBS_ATTR_QUERY_MR_RESP_RKEY, rkey),
			     OUT(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, length), OUT(UVERBS_ATTR_QUERY_MR_RESP_IOVA, iova)) == 0);
	CHECK(lkey == mr->lkey && rkey == mr->rkey && length == mr->length);
	CHECK_EQUAL(iova, (uintptr_t)mr->addr);
}

static int reregister(const struct ibv_mr *mr, uint32_t flags, uint32_t access)
{
	struct ib_uverbs_rereg_mr_resp response;
	uintptr_t elsewhere = (uintptr_t)map_anonymous(NULL, PAGE);
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_rereg_mr body;
	} request = {
		{IB_USER_VERBS_CMD_REREG_MR, sizeof(request) / 4, sizeof(response) / 4},
		{(uintptr_t)&response, mr->handle, flags, elsewhere, PAGE, elsewhere, mr->pd->handle, access},
	};

	return write(mr->context->cmd_fd, &request, sizeof(request)) < 0 ? errno : 0;
}

CASE(rxe, rereg_mr)
{
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop->pd, map_anonymous(NULL, 2 * PAGE), 2 * PAGE, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_mr *read_only = MUST(ibv_reg_mr(loop->pd, mr->addr, PAGE, 0));
	long pinned = pinned_bytes();

	CHECK_EQUAL(reregister(mr, IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_PD, READ_WRITE), 0);
	CHECK_EQUAL(reregister(read_only, IBV_REREG_MR_CHANGE_ACCESS, READ_WRITE), EACCES);
	// The driver cannot move a region. The old pages stay, and the new ones do not.
	CHECK_EQUAL(reregister(mr, IBV_REREG_MR_CHANGE_TRANSLATION, 0), EOPNOTSUPP);
	CHECK_EQUAL(pinned_bytes(), pinned);
	check_coherent(loop, mr);
}

// The image's headers are older than this method.
enum { METHOD_REG_MR = 5 };
enum { REG_HANDLE, REG_PD, REG_IOVA = 3, REG_ADDR, REG_LENGTH, REG_ACCESS, REG_LKEY = 9, REG_RKEY };

CASE(rxe, reg_mr_method)
{
	struct ibv_mr mr = {.addr = map_anonymous(NULL, 3 * PAGE) + 11, .length = 2 * PAGE};
	long pinned = pinned_bytes();
	int result = CALL_MR_METHOD(METHOD_REG_MR, HANDLE(REG_HANDLE, 0), HANDLE(REG_PD, loop->pd->handle),
				    IN(REG_IOVA, (uintptr_t)mr.addr), IN(REG_ADDR, (uintptr_t)mr.addr), IN(REG_LENGTH, mr.length),
				    IN(REG_ACCESS, READ_WRITE), OUT(REG_LKEY, mr.lkey), OUT(REG_RKEY, mr.rkey));

	if (strcmp(MUST(getenv("RDMA_TEST_KERNEL")), "6.12") == 0) {
		CHECK_ERRNO(result < 0, EPROTONOSUPPORT);
		CHECK_EQUAL(pinned_bytes(), pinned);
		return;
	}
	// Under runc too, Soft-RoCE lets no bytes through a region from this method.
	CHECK(result == 0 && mr.lkey != 0);
	CHECK_EQUAL(pinned_bytes(), pinned + 3 * PAGE);
}
