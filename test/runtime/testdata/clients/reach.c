// Tries to reach addresses as stdin says. Each line is a command, a source, a destination
// and a number, and is answered with "= " and "ok" or an errno's name.
#include "common.h"
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <rdma/rdma_user_rxe.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#define QKEY 0x11111111
#define GRH 40
#define RTR_MASK (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *buffer;
static struct rdma_event_channel *channel;
static union ibv_gid source, destination;
static unsigned number;

static union ibv_gid parse_gid(const char *text)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
	CHECK(inet_pton(AF_INET, text, gid.raw + 12) == 1 || inet_pton(AF_INET6, text, gid.raw) == 1);
	return gid;
}

static struct sockaddr *socket_address(union ibv_gid gid, bool as_ipv6, struct sockaddr_in6 *storage)
{
	*storage = (struct sockaddr_in6){AF_INET6, htons(number)};
	memcpy(&storage->sin6_addr, gid.raw, 16);
	if (!as_ipv6 && IN6_IS_ADDR_V4MAPPED(&storage->sin6_addr)) {
		storage->sin6_family = AF_INET;
		memcpy(&((struct sockaddr_in *)storage)->sin_addr, gid.raw + 12, 4);
	}
	return (struct sockaddr *)storage;
}

static int source_index(void)
{
	struct ibv_gid_entry entry;
	for (int i = 0; i < 64; i++)
		if (!ibv_query_gid_ex(context, 1, i, &entry, 0) && entry.gid_type == IBV_GID_TYPE_ROCE_V2 && !memcmp(&entry.gid, &source, 16))
			return i;
	FAIL("the port lacks the source");
}

static struct ibv_ah_attr path_to(union ibv_gid gid)
{
	return (struct ibv_ah_attr){.port_num = 1, .is_global = 1, .grh = {.dgid = gid, .sgid_index = source_index(), .hop_limit = 64}};
}

static struct ibv_qp *initialized_qp(void)
{
	struct ibv_qp *qp = create_qp(pd, cq, NULL);
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	return qp;
}

static int connect_with(struct ibv_ah_attr path, int more)
{
	struct ibv_qp *qp = initialized_qp();
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = 99, .ah_attr = path, .alt_ah_attr = path_to(destination), .alt_port_num = 1,
	};
	int error = ibv_modify_qp(qp, &attr, RTR_MASK | more);
	CHECK(!ibv_destroy_qp(qp));
	return error;
}

static int connect_plainly(void) { return connect_with(path_to(destination), 0); }

static int connect_alternate(void) { return connect_with(path_to(source), IBV_QP_ALT_PATH); }

static int connect_in_class(void)
{
	struct ibv_ah_attr path = path_to(destination);
	path.grh.traffic_class = number;
	return connect_with(path, 0);
}

static int connect_at_level(void)
{
	struct ibv_ah_attr path = path_to(destination);
	path.sl = number;
	return connect_with(path, 0);
}

// MODIFY_QP by write(2) and by ioctl(2), each in its plain and its extended form.
enum { EXTENDED = 1, BY_IOCTL = 2 };

static struct {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_ex_cmd_hdr extension;
	struct ib_uverbs_ex_modify_qp body;
} request;

static int modify_raw(struct ibv_qp *qp, unsigned form)
{
	struct ib_uverbs_ex_modify_qp_resp response;
	uint32_t command = form & EXTENDED ? IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP : IB_USER_VERBS_CMD_MODIFY_QP;
	size_t size = form & EXTENDED ? sizeof(request.body) : sizeof(request.body.base);
	struct ib_uverbs_modify_qp *base = &request.body.base;
	base->qp_handle = qp->handle, base->attr_mask = RTR_MASK, base->qp_state = IBV_QPS_RTR, base->path_mtu = IBV_MTU_1024, base->dest_qp_num = 99;
	base->dest.is_global = base->dest.port_num = 1, base->dest.hop_limit = 64, base->dest.sgid_index = source_index();
	if (form & BY_IOCTL) {
		struct { struct ib_uverbs_ioctl_hdr header; struct ib_uverbs_attr attrs[3]; } call = {
			{.object_id = UVERBS_OBJECT_DEVICE, .method_id = UVERBS_METHOD_INVOKE_WRITE, .num_attrs = 3, .length = sizeof(call), .driver_id = number >> 8},
			{{UVERBS_ATTR_WRITE_CMD, 8, .data = command}, {UVERBS_ATTR_CORE_IN, size, .data = (uintptr_t)base},
			 {UVERBS_ATTR_CORE_OUT, sizeof(response), .data = (uintptr_t)&response}},
		};
		return ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, &call) ? errno : 0;
	}
	if (form & EXTENDED) {
		request.header = (struct ib_uverbs_cmd_hdr){command, size / 8, sizeof(response) / 8};
		request.extension = (struct ib_uverbs_ex_cmd_hdr){(uintptr_t)&response};
		return write(context->cmd_fd, &request, sizeof(request)) < 0 ? errno : 0;
	}
	struct ib_uverbs_cmd_hdr *header = (void *)((char *)&request + sizeof(request.extension));
	*header = (struct ib_uverbs_cmd_hdr){command, (sizeof(*header) + size) / 4};
	return write(context->cmd_fd, header, sizeof(*header) + size) < 0 ? errno : 0;
}

// The number holds the form, and above its low byte the driver's id.
static int connect_raw(void)
{
	struct ibv_qp *qp = initialized_qp();
	memcpy(request.body.base.dest.dgid, &destination, 16);
	int error = modify_raw(qp, number & 0xff);
	CHECK(!ibv_destroy_qp(qp));
	return error;
}

static atomic_bool racing;

static void *rewrite(void *unused)
{
	volatile uint8_t *last = &request.body.base.dest.dgid[15];
	for (unsigned i = 0; racing; i++)
		*last = (i & 1 ? source : destination).raw[15];
	return NULL;
}

// Flips the destination between the source and a forbidden peer. The host must get the former.
static int connect_racing(void)
{
	pthread_t thread;
	int allowed = 0, refused = 0;
	memcpy(request.body.base.dest.dgid, &source, 16);
	racing = true;
	CHECK(!pthread_create(&thread, NULL, rewrite, NULL));
	for (int i = 0; allowed < 20 || refused < 20; i++) {
		struct ibv_qp *qp = initialized_qp();
		struct ibv_qp_attr attr;
		int error = modify_raw(qp, i % 4);
		CHECK(i < 2000 && (!error || error == EPERM) && !ibv_query_qp(qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){0}));
		CHECK(memcmp(&attr.ah_attr.grh.dgid, &destination, 16) && (error || !memcmp(&attr.ah_attr.grh.dgid, &source, 16)));
		++*(error ? &refused : &allowed);
		CHECK(!ibv_destroy_qp(qp));
	}
	racing = false;
	return pthread_join(thread, NULL);
}

static int create_handle(void)
{
	struct ibv_ah_attr path = path_to(destination);
	struct ibv_ah *ah = ibv_create_ah(pd, &path);
	return ah ? ibv_destroy_ah(ah) : errno;
}

static struct ibv_qp *datagram_qp(void)
{
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD, .sq_sig_all = 1, .cap = {2, 2, 1, 1}};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	if (qp) {
		CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY},
				     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
		CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
		CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN));
	}
	return qp;
}

static int attach_group(void)
{
	struct ibv_qp *qp = datagram_qp();
	return qp ? ibv_attach_mcast(qp, &destination, 0) : errno;
}

// Sends to queue pair `number` through a handle for the source, whose copy in the provider
// is first pointed at the destination.
static int send_forged(void)
{
	struct ibv_qp *qp = datagram_qp();
	if (!qp)
		return errno;
	struct ibv_ah_attr path = path_to(source);
	struct ibv_ah *ah = MUST(ibv_create_ah(pd, &path));
	if (strncmp(ibv_get_device_name(context->device), "rxe", 3) == 0) {
		struct { struct rxe_av av; int number; } *own = (void *)(ah + 1);
		memset(own, 0, sizeof(*own));
		own->av = (struct rxe_av){.port_num = 1, .network_type = RXE_NETWORK_TYPE_IPV4, .grh = {.sgid_index = source_index(), .hop_limit = 64}};
		// Soft-RoCE loops back what is for its own MAC address, from which GID 0 is made.
		union ibv_gid first;
		CHECK(!ibv_query_gid(context, 1, 0, &first));
		memcpy(own->av.dmac, (uint8_t[]){first.raw[8] ^ 2, first.raw[9], first.raw[10], first.raw[13], first.raw[14], first.raw[15]}, 6);
		memcpy(own->av.grh.dgid.raw, &destination, 16);
		socket_address(source, false, &own->av.sgid_addr._sockaddr_in6);
		socket_address(destination, false, &own->av.dgid_addr._sockaddr_in6);
	} else {
		// The last member of mlx5_wqe_av.
		memcpy((char *)(ah + 1) + 32, &destination, 16);
	}
	struct ibv_sge sge = {(uintptr_t)buffer->addr, 64, buffer->lkey};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1, .wr.ud = {ah, number, QKEY}};
	fill(buffer->addr, 64, 7);
	CHECK(!ibv_post_send(qp, &wr, &bad));
	COMPLETE(cq);
	return 0;
}

static int expect_datagram(void)
{
	struct ibv_qp *qp = MUST(datagram_qp());
	post_receive(qp, range_of(buffer));
	printf("= %u\n", qp->qp_num);
	COMPLETE(cq);
	CHECK_PATTERN((char *)buffer->addr + GRH, 64, 7);
	// An IPv4 header ends with its destination, as the room for it does.
	CHECK(!memcmp((char *)buffer->addr + GRH - 4, destination.raw + 12, 4));
	return 0;
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

static enum rdma_cm_event_type next_event(void)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event));
	enum rdma_cm_event_type type = event->event;
	rdma_ack_cm_event(event);
	return type;
}

static int dial_as(bool as_ipv6)
{
	struct sockaddr_in6 from, to;
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	socket_address(source, as_ipv6, &from);
	from.sin6_port = 0;
	if (rdma_resolve_addr(id, (struct sockaddr *)&from, socket_address(destination, as_ipv6, &to), 30000))
		return errno;
	CHECK(next_event() == RDMA_CM_EVENT_ADDR_RESOLVED && !rdma_resolve_route(id, 30000) && next_event() == RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){.qp_num = 99}));
	return next_event() == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : 0;
}

static int dial(void) { return dial_as(false); }

static int dial_mapped(void) { return dial_as(true); }

static int set_class(void)
{
	uint8_t tos = number;
	return rdma_set_option(new_id(RDMA_PS_TCP), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1) ? errno : 0;
}

static int join_group(void)
{
	struct sockaddr_in6 address;
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
	return rdma_bind_addr(id, socket_address(source, false, &address)) || rdma_join_multicast(id, socket_address(destination, false, &address), NULL) ? errno : 0;
}

static int listen_on(void)
{
	struct sockaddr_in6 address;
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	return rdma_bind_addr(id, socket_address(source, false, &address)) || rdma_listen(id, 4) ? errno : 0;
}

// Turns down one request, which must be the destination's.
static int turn_down(void)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(!memcmp(&((struct sockaddr_in *)rdma_get_peer_addr(event->id))->sin_addr, destination.raw + 12, 4));
	CHECK(!rdma_reject(event->id, NULL, 0));
	return rdma_ack_cm_event(event);
}

static int allocate_domains(void)
{
	for (unsigned i = 0; i < number; i++)
		CHECK(!ibv_dealloc_pd(MUST(ibv_alloc_pd(context))));
	return 0;
}

static const struct {
	const char *name;
	int (*run)(void);
} commands[] = {
	{"connect", connect_plainly}, {"alternate", connect_alternate}, {"class", connect_in_class}, {"level", connect_at_level},
	{"raw", connect_raw}, {"race", connect_racing}, {"handle", create_handle}, {"attach", attach_group}, {"forge", send_forged},
	{"receive", expect_datagram}, {"dial", dial}, {"dial-mapped", dial_mapped}, {"tos", set_class}, {"join", join_group},
	{"listen", listen_on}, {"turn-down", turn_down}, {"domains", allocate_domains}, {NULL},
};

int main(void)
{
	char name[16], from[64], to[64];
	setlinebuf(stdout);
	context = MUST(open_device());
	pd = MUST(ibv_alloc_pd(context));
	cq = MUST(ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	buffer = new_region(pd, PAGE);
	channel = MUST(rdma_create_event_channel());
	while (scanf("%15s %63s %63s %u", name, from, to, &number) == 4) {
		source = parse_gid(from), destination = parse_gid(to);
		size_t i = 0;
		if (strcmp(name, "index") == 0) {
			printf("= %d\n", source_index());
			continue;
		}
		while (strcmp(MUST(commands[i].name), name) != 0)
			i++;
		printf("= %s\n", errno_name(commands[i].run()));
	}
	return 0;
}
