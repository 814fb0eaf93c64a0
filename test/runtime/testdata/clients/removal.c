// Holds one of each kind of object, waits for a line while its device is taken away, and
// then prints what each call gives.
#include "common.h"
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#define SHOW_POINTER(call) (errno = 0, show(#call, (call) ? 0 : errno))
#define SHOW_STATUS(call) ({ errno = 0; int status = (call); show(#call, status < 0 ? errno : status); })

static void show(const char *call, int error)
{
	printf("%s: %s\n", call, errno_name(error));
}

static void show_poll(const char *name, int fd, int milliseconds)
{
	struct pollfd file = {fd, POLLIN};
	CHECK(poll(&file, 1, milliseconds) >= 0);
	printf("poll %s: %#x\n", name, file.revents);
	CHECK(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
}

int main(void)
{
	setlinebuf(stdout);
	struct loop loop = open_loop();
	struct ibv_context *context = loop.context;
	struct ibv_mr *mr = new_region(loop.pd, MIB);
	check_coherent(&loop, mr);
	fill(mr->addr, MIB, 1);
	struct range range = range_of(mr);

	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_id *id;
	struct sockaddr_in local = {AF_INET, .sin_addr = {inet_addr(getenv("RDMA_TEST_ADDRESS"))}};
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, (struct sockaddr *)&local) && !rdma_listen(id, 1));
	puts("ready");
	CHECK(getchar() == '\n');

	struct ibv_async_event event = {0};
	show_poll("async", context->async_fd, PATIENCE_SECONDS * 1000);
	SHOW_STATUS(ibv_get_async_event(context, &event));
	printf("event: %s\n", ibv_event_type_str(event.event_type));
	SHOW_STATUS(ibv_get_async_event(context, &event));
	show_poll("async", context->async_fd, 0);

	struct ibv_cq *cq;
	void *cq_context;
	show_poll("completions", loop.channel->fd, 0);
	SHOW_STATUS(ibv_get_cq_event(loop.channel, &cq, &cq_context));

	struct rdma_cm_event *cm_event;
	show_poll("rdma_cm", channel->fd, PATIENCE_SECONDS * 1000);
	CHECK(!rdma_get_cm_event(channel, &cm_event));
	printf("event: %s\n", rdma_event_str(cm_event->event));
	rdma_ack_cm_event(cm_event);
	SHOW_STATUS(rdma_listen(id, 1));
	SHOW_STATUS(rdma_destroy_id(id));

	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
	struct ibv_qp_init_attr init;
	SHOW_STATUS(ibv_query_port(context, 1, &port));
	SHOW_POINTER(ibv_alloc_pd(context));
	SHOW_POINTER(ibv_reg_mr(loop.pd, mr->addr, PAGE, READ_WRITE));
	SHOW_POINTER(ibv_create_cq(context, 1, NULL, NULL, 0));
	SHOW_POINTER(ibv_create_comp_channel(context));
	SHOW_STATUS(ibv_query_qp(loop.target, &attr, IBV_QP_STATE, &init));
	SHOW_STATUS(ibv_modify_qp(loop.target, &attr, IBV_QP_STATE));
	SHOW_POINTER(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, context->cmd_fd, 0) != MAP_FAILED);

	// On a card this is a store to the doorbell.
	struct ibv_sge sge = {range.address, PAGE, range.lkey};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .wr.rdma = {range.address + PAGE, range.rkey}};
	ibv_post_send(loop.initiator, &wr, &bad);
	usleep(100000);
	CHECK_PATTERN(mr->addr, MIB, 1);

	SHOW_STATUS(ibv_destroy_qp(loop.initiator));
	SHOW_STATUS(ibv_destroy_qp(loop.target));
	SHOW_STATUS(ibv_destroy_cq(loop.cq));
	SHOW_STATUS(ibv_destroy_comp_channel(loop.channel));
	SHOW_STATUS(ibv_dereg_mr(mr));
	SHOW_STATUS(ibv_dealloc_pd(loop.pd));
	SHOW_STATUS(ibv_close_device(context));
	return 0;
}
