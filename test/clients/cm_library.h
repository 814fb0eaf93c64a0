/* Helpers for the clients that use librdmacm. */
#ifndef CM_LIBRARY_H
#define CM_LIBRARY_H

#include "cm_check.h"

#include <rdma/rdma_cma.h>

static inline struct rdma_event_channel *new_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	CHECK(channel);
	return channel;
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

static inline int bind_to(struct rdma_cm_id *id, const char *text, int port)
{
	struct sockaddr_in address = inet_address(text, port);

	return rdma_bind_addr(id, (struct sockaddr *)&address);
}

static inline void start_resolving(struct rdma_cm_id *id, const char *text, int port)
{
	struct sockaddr_in address = inet_address(text, port);

	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
}

static inline int readable(struct rdma_event_channel *channel, int timeout_ms)
{
	struct pollfd fd = { .fd = channel->fd, .events = POLLIN };

	return poll(&fd, 1, timeout_ms) == 1;
}

/* The caller acknowledges the event. */
static inline struct rdma_cm_event *next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type want)
{
	struct rdma_cm_event *event;

	CHECK(!rdma_get_cm_event(channel, &event));
	if (event->event != want) {
		printf("got %s with status %d, want %s\n", rdma_event_str(event->event), event->status, rdma_event_str(want));
		exit(1);
	}
	return event;
}

static inline struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type want)
{
	struct rdma_cm_event *event = next_event(channel, want);
	struct rdma_cm_id *id = event->id;

	CHECK(!rdma_ack_cm_event(event));
	return id;
}

static inline void add_qp(struct rdma_cm_id *id, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = { .qp_type = type, .cap = { 4, 4, 1, 1 } };

	CHECK(!rdma_create_qp(id, NULL, &attr));
}

/* Returns an id that has asked to connect, with the private data "hello". */
static inline struct rdma_cm_id *dial(struct rdma_event_channel *channel, const char *text, int port)
{
	struct rdma_conn_param param = { .private_data = "hello", .private_data_len = 6 };
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

	start_resolving(id, text, port);
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, PATIENCE_MS));
	expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(id, IBV_QPT_RC);
	CHECK(!rdma_connect(id, &param));
	return id;
}

#endif
