/*
 * Writes commands to rdma_cm without librdmacm, whose headers clash with the
 * kernel's. It must pass under runc as well as in a sandbox.
 */
#include "cm_check.h"

#include <rdma/rdma_user_cm.h>
#include <stddef.h>

enum { RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_MULTICAST_JOIN = 12 };

static const char *address;

static int open_channel(void)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR);

	CHECK(fd >= 0);
	return fd;
}

static int command(int fd, uint32_t op, const void *body, uint16_t in, uint16_t out)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		char body[512];
	} request = { .header = { op, in, out } };
	ssize_t size = sizeof(request.header) + in, written;

	memcpy(request.body, body, in);
	written = write(fd, &request, size);
	CHECK(written == -1 || written == size);
	return written == size ? 0 : -1;
}

#define COMMAND(fd, op, type, out, ...) \
	command(fd, RDMA_USER_CM_CMD_##op, &(struct rdma_ucm_##type){ __VA_ARGS__ }, sizeof(struct rdma_ucm_##type), out)
#define AT(object) ((uintptr_t)&(object))

static uint32_t raw_id(int fd, uint16_t space)
{
	uint32_t id;

	CHECK(!COMMAND(fd, CREATE_ID, create_id, 4, .uid = 77, .response = AT(id), .ps = space));
	return id;
}

static struct sockaddr_in6 old_address(const char *text, int port)
{
	struct sockaddr_in in = inet_address(text, port);
	struct sockaddr_in6 padded = { 0 };

	memcpy(&padded, &in, sizeof(in));
	return padded;
}

static void bad_requests(void)
{
	int fd = open_channel(), other = open_channel();
	uint32_t id = raw_id(fd, RDMA_PS_TCP), out[64];

	FAILS(write(fd, "short", 5), EINVAL);
	FAILS(read(fd, out, 4), EINVAL);
	FAILS(command(fd, 1000, out, 0, 0), EINVAL);
	FAILS(command(fd, RDMA_USER_CM_CMD_GET_OPTION, out, 0, 0), ENOSYS);
	FAILS(COMMAND(fd, CREATE_ID, create_id, 3, .response = AT(out), .ps = RDMA_PS_TCP), ENOSPC);
	FAILS(COMMAND(fd, CREATE_ID, create_id, 4, .response = AT(out), .ps = 1), EINVAL);
	FAILS(COMMAND(fd, CREATE_ID, create_id, 4, .response = 8, .ps = RDMA_PS_TCP), EFAULT);
	FAILS(COMMAND(fd, LISTEN, listen, 0, .id = 1 << 30), ENOENT);
	FAILS(COMMAND(other, LISTEN, listen, 0, .id = id), EINVAL);
	FAILS(COMMAND(fd, RESOLVE_ROUTE, resolve_route, 0, .id = id), EINVAL);
	FAILS(COMMAND(fd, BIND, bind, 0, .id = id, .addr_size = 17, .addr.ss_family = AF_INET), EINVAL);
	FAILS(COMMAND(fd, QUERY, query, sizeof(out), .response = AT(out), .id = id, .option = 99), ENOSYS);
	FAILS(COMMAND(fd, SET_OPTION, set_option, 0, .optval = AT(out), .id = id, .optlen = 2), EINVAL);
	FAILS(COMMAND(fd, SET_OPTION, set_option, 0, .optval = 8, .id = id, .optlen = 1), EFAULT);
	FAILS(COMMAND(fd, MIGRATE_ID, migrate_id, 4, .response = AT(out), .id = id, .fd = 999), ENOENT);
	FAILS(COMMAND(fd, MIGRATE_ID, migrate_id, 4, .response = AT(out), .id = id, .fd = 1), EINVAL);
	CHECK(!COMMAND(fd, SET_OPTION, set_option, 0, .optval = AT("\x20"), .id = id, .optlen = 1));
}

/* librdmacm sends these only to kernels without AF_IB. */
static void old_commands(void)
{
	int fd = open_channel();
	uint32_t id = raw_id(fd, RDMA_PS_UDP), group, reported;
	struct rdma_ucm_query_route_resp route = { .ibdev_index = 12345 };
	struct rdma_ucm_event_resp event;

	CHECK(!COMMAND(fd, BIND_IP, bind_ip, 0, .id = id, .addr = old_address(address, 0)));
	CHECK(!COMMAND(fd, RESOLVE_IP, resolve_ip, 0, .id = id, .dst_addr = old_address(address, 7), .timeout_ms = PATIENCE_MS));
	FAILS(COMMAND(fd, GET_EVENT, get_event, sizeof(event), .response = 8), EFAULT);
	CHECK(poll(&(struct pollfd){ fd, POLLIN }, 1, 0) == 1);
	CHECK(!COMMAND(fd, GET_EVENT, get_event, sizeof(event), .response = AT(event)));
	CHECK(event.event == RDMA_CM_EVENT_ADDR_RESOLVED && event.id == id && event.uid == 77);

	CHECK(!COMMAND(fd, QUERY_ROUTE, query, offsetof(typeof(route), ibdev_index), .response = AT(route), .id = id));
	CHECK(route.node_guid && route.port_num == 1 && route.ibdev_index == 12345);

	CHECK(!COMMAND(fd, JOIN_IP_MCAST, join_ip_mcast, 4, .response = AT(group), .uid = 78, .id = id,
		       .addr = old_address("239.1.2.3", 0)));
	CHECK(!COMMAND(fd, GET_EVENT, get_event, sizeof(event), .response = AT(event)));
	CHECK(event.event == RDMA_CM_EVENT_MULTICAST_JOIN && event.id == group && event.uid == 78);
	CHECK(!COMMAND(fd, LEAVE_MCAST, destroy_id, 4, .response = AT(reported), .id = group) && reported == 1);
	CHECK(!COMMAND(fd, DESTROY_ID, destroy_id, 4, .response = AT(reported), .id = id) && reported == 2);
}

/* The image's headers predate WRITE_CM_EVENT. Kernels do too, and say EINVAL. */
static void user_event(void)
{
	enum { WRITE_CM_EVENT = 24, EVENT_USER = 18 };
	int fd = open_channel();
	uint32_t body[80] = { raw_id(fd, RDMA_PS_TCP), 0, EVENT_USER, 5, 1234 };
	struct rdma_ucm_event_resp event;

	if (command(fd, WRITE_CM_EVENT, body, sizeof(body), 0)) {
		printf("WRITE_CM_EVENT: %m\n");
		return;
	}
	CHECK(!COMMAND(fd, GET_EVENT, get_event, sizeof(event), .response = AT(event)));
	CHECK(event.event == EVENT_USER && event.status == 5 && event.uid == 77 && event.param.conn.qp_num == 1234);
}

int main(void)
{
	setlinebuf(stdout);
	CHECK((address = getenv("RDMA_TEST_ADDRESS")));
	RUN(bad_requests);
	RUN(old_commands);
	RUN(user_event);
	return 0;
}
