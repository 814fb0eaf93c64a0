// A server that offers a pool of memory and survives the loss of its device, and its
// reader. Each line is answered with "= ok":
//
//	fill MIB       make the pool
//	verbs          connect as peer.c does, offering the pool if there is one
//	listen PORT    listen with rdma_cm; then "accept"
//	dial PORT      connect with rdma_cm
//	read           read and check the other end's pool, over the last connection
//	recover DEVICE ADDRESS
//	               wait for the removal, let go, and use that device from now on
#include "endpoint.h"
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#define CHUNK (4 * MIB)

static uint64_t *pool;
static size_t pool_size;

static struct link {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct range remote;
} by_verbs, by_cm, *last;

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *connection;

static uint64_t word_at(size_t offset)
{
	return offset * 0x9e3779b97f4a7c15u;
}

static struct range open_link(struct link *link, struct ibv_context *context)
{
	last = link;
	link->context = context;
	link->pd = MUST(ibv_alloc_pd(context));
	link->cq = MUST(ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	link->mr = pool ? MUST(ibv_reg_mr(link->pd, pool, pool_size, READ_WRITE)) : new_region(link->pd, CHUNK);
	return range_of(link->mr);
}

static void close_link(struct link *link)
{
	CHECK(!ibv_destroy_qp(link->qp) && !ibv_dereg_mr(link->mr) && !ibv_destroy_cq(link->cq) && !ibv_dealloc_pd(link->pd));
}

static struct rdma_cm_event *expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event));
	CHECK_EQUAL(event->event, type);
	return event;
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;
	channel = channel ? channel : MUST(rdma_create_event_channel());
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static void establish(int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct range own = open_link(&by_cm, connection->verbs);
	struct ibv_qp_init_attr init = {.send_cq = by_cm.cq, .recv_cq = by_cm.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = {2, 2, 1, 1}};
	CHECK(!rdma_create_qp(connection, by_cm.pd, &init));
	by_cm.qp = connection->qp;
	CHECK(!call(connection, &(struct rdma_conn_param){&own, sizeof(own), 1, 1, .retry_count = 6}));
	struct rdma_cm_event *event = expect(RDMA_CM_EVENT_ESTABLISHED);
	if (call == rdma_connect)
		memcpy(&by_cm.remote, event->param.conn.private_data, sizeof(own));
	rdma_ack_cm_event(event);
}

static void read_pool(void)
{
	uint64_t *chunk = last->mr->addr;
	CHECK(last->remote.length > CHUNK);
	for (size_t done = 0; done < last->remote.length; done += CHUNK) {
		post(last->qp, IBV_WR_RDMA_READ, range_of(last->mr), (struct range){last->remote.address + done, .rkey = last->remote.rkey});
		COMPLETE(last->cq);
		for (size_t i = 0; i < CHUNK / 8; i++)
			CHECK(chunk[i] == word_at(done + 8 * i));
	}
}

static void recover(void)
{
	struct ibv_async_event event;
	do {
		CHECK(!ibv_get_async_event(by_verbs.context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_DEVICE_FATAL);
	close_link(&by_verbs);
	CHECK(!ibv_close_device(by_verbs.context));

	for (int removed = 0; removed < 2;) {
		struct rdma_cm_event *cm_event;
		CHECK(!rdma_get_cm_event(channel, &cm_event));
		removed += cm_event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
		rdma_ack_cm_event(cm_event);
	}
	close_link(&by_cm);
	CHECK(!rdma_destroy_id(connection) && !rdma_destroy_id(listener));
}

int main(void)
{
	char command[16], name[64];
	unsigned number;
	setlinebuf(stdout);
	while (scanf("%15s", command) == 1) {
		struct sockaddr_in address = {AF_INET, .sin_addr = {inet_addr(getenv("RDMA_TEST_ADDRESS"))}};
		if (!strcmp(command, "fill") && scanf("%u", &number) == 1) {
			pool = (uint64_t *)map_anonymous(NULL, pool_size = number * MIB);
			for (size_t i = 0; i < pool_size / 8; i++)
				pool[i] = word_at(8 * i);
		} else if (!strcmp(command, "verbs")) {
			struct range own = open_link(&by_verbs, MUST(open_device()));
			by_verbs.qp = create_qp(by_verbs.pd, by_verbs.cq, NULL);
			struct endpoint other = exchange((struct endpoint){address_of(by_verbs.qp), own});
			connect_qp(by_verbs.qp, other.address);
			by_verbs.remote = other.buffer;
		} else if (!strcmp(command, "listen") && scanf("%u", &number) == 1) {
			address.sin_port = htons(number);
			CHECK(!rdma_bind_addr(listener = new_id(), (struct sockaddr *)&address) && !rdma_listen(listener, 1));
		} else if (!strcmp(command, "accept")) {
			struct rdma_cm_event *request = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
			connection = request->id;
			rdma_ack_cm_event(request);
			establish(rdma_accept);
		} else if (!strcmp(command, "dial") && scanf("%u", &number) == 1) {
			address.sin_port = htons(number);
			CHECK(!rdma_resolve_addr(connection = new_id(), NULL, (struct sockaddr *)&address, 30000));
			rdma_ack_cm_event(expect(RDMA_CM_EVENT_ADDR_RESOLVED));
			CHECK(!rdma_resolve_route(connection, 30000));
			rdma_ack_cm_event(expect(RDMA_CM_EVENT_ROUTE_RESOLVED));
			establish(rdma_connect);
		} else if (!strcmp(command, "recover") && scanf("%63s", name) == 1) {
			recover();
			setenv("RDMA_TEST_DEVICE", name, true);
			setenv("RDMA_TEST_ADDRESS", scanf("%63s", name) == 1 ? name : "", true);
		} else {
			CHECK(!strcmp(command, "read"));
			read_pool();
		}
		puts("= ok");
	}
	return 0;
}
