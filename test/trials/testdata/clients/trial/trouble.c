// Holds a device while the host changes it, and says what it sees.
#include "trial.h"

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

static struct loop loop;
static struct ibv_mr *region;
static struct rdma_event_channel *channel;

static int ready_events(int fd, int seconds)
{
	struct pollfd wanted = {fd, POLLIN};

	CHECK(poll(&wanted, 1, seconds * 1000) >= 0);
	return wanted.revents;
}

// Returns null if the device's address leads to no device.
static struct rdma_cm_id *bound_id(void)
{
	struct sockaddr_in address = {AF_INET, .sin_addr = {inet_addr(MUST(getenv("RDMA_TEST_ADDRESS")))}};
	struct rdma_cm_id *id;

	CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	if (rdma_bind_addr(id, (struct sockaddr *)&address) == 0)
		return id;
	int error = errno;

	CHECK(rdma_destroy_id(id) == 0);
	errno = error;
	return NULL;
}

COMMAND(attach)
{
	loop = open_loop();
	region = new_region(loop.pd, 3 * PAGE);
	channel = MUST(rdma_create_event_channel());
	CHECK(rdma_listen(MUST(bound_id()), 1) == 0);
	ANSWER("ok");
}

// Takes an ibv_event_type, and waits for such an event. GID changes come in
// bursts of no fixed length, so it passes over those.
COMMAND(event)
{
	struct ibv_async_event event;

	do {
		CHECK(ready_events(loop.context->async_fd, PATIENCE_SECONDS));
		CHECK(ibv_get_async_event(loop.context, &event) == 0);
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_GID_CHANGE && arg[0] != IBV_EVENT_GID_CHANGE);
	CHECK_EQUAL(event.event_type, arg[0]);
	ANSWER("ok");
}

COMMAND(cm_event)
{
	struct rdma_cm_event *event;

	CHECK(ready_events(channel->fd, PATIENCE_SECONDS) && rdma_get_cm_event(channel, &event) == 0);
	ANSWER("%s", rdma_event_str(event->event));
	CHECK(rdma_ack_cm_event(event) == 0);
}

// Uses the connection and the region from before the trouble.
COMMAND(resume)
{
	post(loop.initiator, IBV_WR_RDMA_WRITE, range_of(region), range_of(region));
	enum ibv_wc_status status = next_completion(loop.cq);

	if (status != IBV_WC_SUCCESS) {
		ANSWER("%s", ibv_wc_status_str(status));
		return;
	}
	check_coherent(&loop, region);
	ANSWER("ok");
}

#define OUTCOME(succeeded) errno_name((succeeded) ? 0 : errno)

// Answers with the outcome of one verb of each kind.
COMMAND(probe)
{
	struct ibv_ah_attr path = {.port_num = 1, .is_global = 1, .grh.sgid_index = gid_index()};
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	int error = ibv_query_port(loop.context, 1, &port);

	printf("= port=%s", error ? errno_name(error) : ibv_port_state_str(port.state));
	printf(" gid=%s", errno_name(error = ibv_query_gid_ex(loop.context, 1, gid_index(), &gid, 0)));
	if (!error)
		path.grh.dgid = gid.gid;
	printf(" register=%s", OUTCOME(mr = ibv_reg_mr(loop.pd, region->addr, PAGE, READ_WRITE)));
	printf(" path=%s", OUTCOME(ah = ibv_create_ah(loop.pd, &path)));
	printf(" bind=%s", OUTCOME(id = bound_id()));
	CHECK((!mr || ibv_dereg_mr(mr) == 0) && (!ah || ibv_destroy_ah(ah) == 0) && (!id || rdma_destroy_id(id) == 0));
	printf(" channel=%#x\n", ready_events(loop.channel->fd, 0));
}
