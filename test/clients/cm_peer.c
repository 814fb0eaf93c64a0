/*
 * cm_peer stranger OWN OTHER   checks that the address OTHER leads to no device
 * cm_peer listen PORT          accepts one peer on any address, and names its device
 * cm_peer dial ADDRESS PORT    connects, and prints the outcome
 * cm_peer waiting OWN          migrates a listener that has a request waiting
 */
#include "cm_library.h"

static void stranger(const char *own, const char *other)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct rdma_cm_event *event;

	FAILS(bind_to(id, other, 0), ENODEV);
	start_resolving(id, other, 7);
	event = next_event(channel, RDMA_CM_EVENT_ADDR_ERROR);
	CHECK(event->status == -ENODEV && !rdma_ack_cm_event(event));

	start_resolving(id, own, 7);
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_destroy_id(id));
}

static void accept_one(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	add_qp(id, IBV_QPT_RC);
	CHECK(!rdma_accept(id, NULL));
	printf("accepted on %s\n", ibv_get_device_name(id->verbs->device));
}

static void listen_on_all(int port)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *listener = new_id(channel, RDMA_PS_TCP);

	CHECK(!bind_to(listener, "0.0.0.0", port) && !rdma_listen(listener, 4));
	puts("listening");
	accept_one(channel);
	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	/* This hangs if the count of events includes a request that was kept from us. */
	CHECK(!rdma_destroy_id(listener));
}

static void dial_once(const char *address, int port)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_event *event;

	dial(channel, address, port);
	CHECK(!rdma_get_cm_event(channel, &event));
	puts(rdma_event_str(event->event));
}

static void migrate_waiting(const char *own)
{
	struct rdma_event_channel *from = new_channel(), *to = new_channel(), *peer = new_channel();
	struct rdma_cm_id *listener = new_id(from, RDMA_PS_TCP);

	CHECK(!bind_to(listener, own, 0) && !rdma_listen(listener, 4));
	dial(peer, own, ntohs(rdma_get_src_port(listener)));
	CHECK(readable(from, PATIENCE_MS) && !rdma_migrate_id(listener, to));
	rdma_destroy_event_channel(from);
	CHECK(readable(to, 0));
	accept_one(to);
	expect(peer, RDMA_CM_EVENT_ESTABLISHED);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc == 4 && !strcmp(argv[1], "stranger"))
		stranger(argv[2], argv[3]);
	else if (argc == 3 && !strcmp(argv[1], "listen"))
		listen_on_all(atoi(argv[2]));
	else if (argc == 4 && !strcmp(argv[1], "dial"))
		dial_once(argv[2], atoi(argv[3]));
	else if (argc == 3 && !strcmp(argv[1], "waiting"))
		migrate_waiting(argv[2]);
	else
		return 2;
	return 0;
}
