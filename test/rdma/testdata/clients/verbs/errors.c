// Bad requests get Linux's errno, pin nothing, and leave the context working.
#include "cases.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#define REFUSED(failed, error) ({ \
	long pinned = pinned_bytes(); \
	CHECK_ERRNO(failed, error); \
	CHECK_EQUAL(pinned_bytes(), pinned); \
	check_working(loop); \
})

CASE(errors, holes)
{
	char *area = map_anonymous(NULL, 8 * MIB);

	CHECK(mprotect(area + 6 * PAGE, PAGE, PROT_NONE) == 0);
	REFUSED(!ibv_reg_mr(loop->pd, area, 8 * PAGE, READ_WRITE), EFAULT);
	// One page is too small a hole for check_working to fill.
	CHECK(munmap(area + 7 * MIB, PAGE) == 0);
	REFUSED(!ibv_reg_mr(loop->pd, area + MIB, 7 * MIB, READ_WRITE), EFAULT);
	REFUSED(!ibv_reg_mr(loop->pd, area + 7 * MIB - PAGE, PAGE + 1, READ_WRITE), EFAULT);
	REFUSED(!ibv_reg_mr(loop->pd, NULL, PAGE, READ_WRITE), EFAULT);
	REFUSED(!ibv_reg_mr(loop->pd, (void *)0xffff800000000000, PAGE, READ_WRITE), EFAULT);
}

CASE(errors, past_the_end_of_a_file)
{
	int fd = memfd_create("short", 0);

	CHECK(fd >= 0 && ftruncate(fd, PAGE) == 0);
	char *mapping = map(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	REFUSED(!ibv_reg_mr(loop->pd, mapping, 2 * PAGE, READ_WRITE), EFAULT);
}

CASE(errors, lengths)
{
	char *buffer = map_anonymous(NULL, PAGE);

	REFUSED(!ibv_reg_mr(loop->pd, buffer, SIZE_MAX, READ_WRITE), EINVAL);
	REFUSED(!ibv_reg_mr(loop->pd, buffer, -(uintptr_t)buffer, READ_WRITE), EINVAL);
	// This one wraps only when it is rounded up to a page.
	REFUSED(!ibv_reg_mr(loop->pd, buffer, -(uintptr_t)buffer - 1, READ_WRITE), EINVAL);
	REFUSED(!ibv_reg_mr(loop->pd, buffer, 0, READ_WRITE), EINVAL);
	REFUSED(!ibv_reg_mr_iova(loop->pd, buffer, 100, 0x1001, READ_WRITE), EINVAL);
}

CASE(errors, access_flags)
{
	char *buffer = map_anonymous(NULL, PAGE);

	REFUSED(!ibv_reg_mr(loop->pd, buffer, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(!ibv_reg_mr(loop->pd, buffer, PAGE, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	REFUSED(!ibv_reg_mr(loop->pd, buffer, PAGE, READ_WRITE | 1 << 15), EINVAL);
	// Flags in the optional range are ignored if unknown.
	check_coherent(loop, MUST(ibv_reg_mr(loop->pd, buffer, PAGE, READ_WRITE | IBV_ACCESS_RELAXED_ORDERING | 1 << 25)));
}

CASE(errors, handles)
{
	struct ibv_mr *mr = new_region(loop->pd, PAGE);
	uint32_t pd = loop->pd->handle;
	struct ibv_pd wrong = *loop->pd;

	wrong.handle = 9999;
	REFUSED(!ibv_reg_mr(&wrong, mr->addr, PAGE, READ_WRITE), ENOENT);
	wrong.handle = loop->cq->handle;
	REFUSED(!ibv_reg_mr(&wrong, mr->addr, PAGE, READ_WRITE), EINVAL);
	REFUSED((errno = ibv_dealloc_pd(loop->pd)), EBUSY);

	// A failed deregistration must leave the region as it was.
	uint32_t handle = mr->handle;

	mr->handle = pd;
	REFUSED((errno = ibv_dereg_mr(mr)), EINVAL);
	mr->handle = handle;
	check_coherent(loop, mr);
}

struct write_request {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_reg_mr body;
};

static struct write_request valid_write(const struct loop *loop)
{
	static struct ib_uverbs_reg_mr_resp response;
	uintptr_t buffer = (uintptr_t)map_anonymous(NULL, PAGE);

	return (struct write_request){
		{IB_USER_VERBS_CMD_REG_MR, sizeof(struct write_request) / 4, sizeof(response) / 4},
		{(uintptr_t)&response, buffer, PAGE, buffer, loop->pd->handle, READ_WRITE},
	};
}

// Sends a valid REG_MR by write(2), after one statement has spoiled it.
#define SPOILED_WRITE(spoil, error) ({ \
	struct write_request request = valid_write(loop); \
	size_t size = sizeof(request); \
	spoil; \
	REFUSED(write(loop->context->cmd_fd, &request, size) < 0, error); \
})

CASE(errors, malformed_write)
{
	struct write_request valid = valid_write(loop);

	CHECK(write(loop->context->cmd_fd, &valid, sizeof(valid)) == sizeof(valid));
	SPOILED_WRITE(size = 4, EINVAL);
	SPOILED_WRITE(request.header.in_words++, EINVAL);
	SPOILED_WRITE((size -= 8, request.header.in_words -= 2), ENOSPC);
	SPOILED_WRITE(request.header.out_words = 1, ENOSPC);
	SPOILED_WRITE(request.header.command = 0xfe, EOPNOTSUPP);
	SPOILED_WRITE(request.header.command |= 0x10000, EINVAL);
	SPOILED_WRITE(request.body.response = UINT64_MAX - PAGE, EFAULT);
}

struct ioctl_request {
	struct ib_uverbs_ioctl_hdr header;
	struct ib_uverbs_attr attrs[4];
};

// Sends a valid REG_MR through INVOKE_WRITE, after one statement has spoiled it.
#define SEND_IOCTL(spoil) ({ \
	struct write_request inner = valid_write(loop); \
	struct ioctl_request request = { \
		{.length = sizeof(request) - sizeof(request.attrs[0]), .num_attrs = 3, .driver_id = driver, \
		 .object_id = UVERBS_OBJECT_DEVICE, .method_id = UVERBS_METHOD_INVOKE_WRITE}, \
		{{.attr_id = UVERBS_ATTR_WRITE_CMD, .len = 8, .data = IB_USER_VERBS_CMD_REG_MR}, \
		 {.attr_id = UVERBS_ATTR_CORE_IN, .len = sizeof(inner.body), .data = (uintptr_t)&inner.body}, \
		 {.attr_id = UVERBS_ATTR_CORE_OUT, .len = sizeof(struct ib_uverbs_reg_mr_resp), .data = inner.body.response}}, \
	}; \
	spoil; \
	ioctl(loop->context->cmd_fd, RDMA_VERBS_IOCTL, &request); \
})

#define SPOILED_IOCTL(spoil, error) REFUSED(SEND_IOCTL(spoil) < 0, error)
#define ADD_ATTR(...) \
	(request.attrs[request.header.num_attrs++] = (struct ib_uverbs_attr){__VA_ARGS__}, request.header.length = sizeof(request))

CASE(ioctl, malformed)
{
	uint32_t driver = 0;

	// The device takes its own driver's id, and no other.
	while (SEND_IOCTL((void)0) < 0) {
		CHECK_ERRNO(true, EINVAL);
		CHECK(++driver < 64);
	}
	CHECK(SEND_IOCTL(ADD_ATTR(.attr_id = 999)) == 0);
	SPOILED_IOCTL(ADD_ATTR(.attr_id = 999, .flags = UVERBS_ATTR_F_MANDATORY), EPROTONOSUPPORT);
	SPOILED_IOCTL(ADD_ATTR(.attr_id = UVERBS_ATTR_WRITE_CMD, .len = 8, .data = IB_USER_VERBS_CMD_REG_MR), EINVAL);
	SPOILED_IOCTL(request.header.length += 8, EINVAL);
	SPOILED_IOCTL(request.header.reserved1 = 1, EPROTONOSUPPORT);
	SPOILED_IOCTL(request.header.method_id = 99, EPROTONOSUPPORT);
	SPOILED_IOCTL(request.attrs[0].attr_id = 999, EINVAL);
	SPOILED_IOCTL(request.attrs[1].len -= 8, ENOSPC);
	SPOILED_IOCTL(request.attrs[1].data = PAGE, EFAULT);
	SPOILED_IOCTL(request.attrs[2].len = 4, ENOSPC);
	REFUSED(ioctl(loop->context->cmd_fd, RDMA_VERBS_IOCTL, NULL) < 0, EFAULT);
	REFUSED(ioctl(loop->context->cmd_fd, _IO(RDMA_IOCTL_MAGIC, 99), NULL) < 0, ENOTTY);
}

// Here the sandbox differs from Linux by design.
CASE(sandbox, no_on_demand_paging)
{
	struct ibv_device_attr_ex attr;
	char *buffer = map_anonymous(NULL, PAGE);

	CHECK_EQUAL(ibv_query_device_ex(loop->context, NULL, &attr), 0);
	CHECK_EQUAL(attr.odp_caps.general_caps, 0);
	CHECK_EQUAL(attr.odp_caps.per_transport_caps.rc_odp_caps, 0);
	CHECK_EQUAL(attr.odp_caps.per_transport_caps.ud_odp_caps, 0);
	CHECK_EQUAL(attr.xrc_odp_caps, 0);
	REFUSED(!ibv_reg_mr(loop->pd, buffer, PAGE, READ_WRITE | IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	REFUSED(!ibv_reg_mr(loop->pd, NULL, SIZE_MAX, READ_WRITE | IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
}
