// One context in two processes. Linux takes only ioctls from the process that
// did not open it, so the opener does the posting.
#include "cases.h"

// Registers memory of the calling process, and checks what the opener writes there.
static void offer_region(struct relative opener, struct ibv_pd *pd, char *buffer)
{
	long pinned = pinned_bytes();
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, buffer, 4 * PAGE, READ_WRITE));
	struct range range = range_of(mr);

	CHECK_EQUAL(pinned_bytes(), pinned + 4 * PAGE);
	TELL(opener, range);
	meet(opener);
	CHECK_PATTERN(buffer, 4 * PAGE, 2);
}

// The buffer has the same address in both processes, and the opener's must stay as it is.
static void use_region(const struct loop *loop, struct relative child, const char *buffer)
{
	struct range range;

	HEAR(child, range);
	device_fill(loop, range, 2);
	CHECK_PATTERN(buffer, 4 * PAGE, 1);
	meet(child);
	join(child);
	// The region belongs to the context, and outlives the process that registered it.
	CHECK_DEVICE_SEES(loop, range, 2);
	check_working(loop);
}

CASE(sharing, inherited)
{
	char *buffer = map_anonymous(NULL, 4 * PAGE);

	fill(buffer, 4 * PAGE, 1);
	struct relative other = split();

	if (other.pid == 0) {
		struct ibv_cq *cq = MUST(ibv_create_cq(loop->context, 8, NULL, NULL, 0));
		struct ibv_qp *qp = create_qp(loop->pd, cq, NULL);
		struct ibv_wc wc;

		CHECK_EQUAL(ibv_poll_cq(cq, 1, &wc), 0);
		CHECK_EQUAL(ibv_destroy_qp(qp), 0);
		CHECK_EQUAL(ibv_destroy_cq(cq), 0);
		offer_region(other, loop->pd, buffer);
		_exit(0);
	}
	use_region(loop, other, buffer);
}

// Sends fd over a socket, or with -1 receives one.
static int pass_fd(int socket, int fd)
{
	char byte = 0;
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	struct msghdr message = {
		.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control),
	};

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	CHECK((fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

CASE(sharing, passed_over_a_socket)
{
	char *buffer = map_anonymous(NULL, 4 * PAGE);

	fill(buffer, 4 * PAGE, 1);
	struct relative other = split();

	// This context is opened after the fork, so only the socket can bring it.
	if (other.pid == 0) {
		int fd = pass_fd(other.socket, -1);
		struct ibv_pd pd = *loop->pd;

		// Not every provider can import a context. To register memory, the
		// inherited structures serve as well, with the fd swapped.
		CHECK(dup2(fd, loop->context->cmd_fd) >= 0);
		HEAR(other, pd.handle);
		offer_region(other, &pd, buffer);
		_exit(0);
	}
	struct loop second = open_loop();

	pass_fd(other.socket, second.context->cmd_fd);
	TELL(other, second.pd->handle);
	use_region(&second, other, buffer);
}
