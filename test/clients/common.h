// What the test clients share: checks, byte patterns and RC connections.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef PAGE_BYTES
#define PAGE_BYTES 4096
#endif
#define PAGE ((size_t)PAGE_BYTES)
#define MIB ((size_t)1 << 20)
#define READ_WRITE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define QUEUE_DEPTH 16
#define PATIENCE_SECONDS 120

#define FAIL(format, ...) \
	(fprintf(stderr, "%s:%d: " format "\n", basename(__FILE__), __LINE__, ##__VA_ARGS__), _exit(1))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false (errno: %s)", #condition, errno_name(errno)))

// Evaluates to the pointer, which must not be null.
#define MUST(pointer) ({ \
	__typeof__(pointer) must = (pointer); \
	if (!must) \
		FAIL("%s: %s", #pointer, errno_name(errno)); \
	must; \
})

#define CHECK_EQUAL(got, want) ({ \
	long long got_value = (got), want_value = (want); \
	if (got_value != want_value) \
		FAIL("%s is %lld, want %lld", #got, got_value, want_value); \
})

// Checks that a call failed, and with which errno.
#define CHECK_ERRNO(failed, want) ({ \
	int got_errno = (failed) ? errno : 0; \
	if (got_errno != (want)) \
		FAIL("got %s, want %s", errno_name(got_errno), errno_name(want)); \
})

#define CHECK_PATTERN(buffer, length, seed) CHECK_EQUAL(matching_bytes(buffer, length, seed), length)

static inline const char *errno_name(int error)
{
	return error ? strerrorname_np(error) : "ok";
}

// No two pages of a pattern are alike, so a page out of place shows.
static inline uint8_t pattern_byte(size_t offset, unsigned seed)
{
	return (uint32_t)(offset + seed * 7919) * 2654435761u >> 24;
}

static inline void fill(void *buffer, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)buffer)[i] = pattern_byte(i, seed);
}

static inline size_t matching_bytes(const void *buffer, size_t length, unsigned seed)
{
	size_t i = 0;

	while (i < length && ((const uint8_t *)buffer)[i] == pattern_byte(i, seed))
		i++;
	return i;
}

static inline char *map(void *at, size_t length, int prot, int flags, int fd, off_t offset)
{
	char *mapping = mmap(at, length, prot, flags | (at ? MAP_FIXED : 0), fd, offset);

	CHECK(mapping != MAP_FAILED);
	return mapping;
}

static inline char *map_anonymous(void *at, size_t length)
{
	return map(at, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Returns VmPin in bytes.
static inline long pinned_bytes(void)
{
	FILE *status = MUST(fopen("/proc/self/status", "r"));
	char line[256];
	long kib = -1;

	while (fgets(line, sizeof(line), status))
		sscanf(line, "VmPin: %ld kB", &kib);
	fclose(status);
	CHECK(kib >= 0);
	return kib * 1024;
}

// Returns null if the kernel refuses a context.
static inline struct ibv_context *open_device(void)
{
	const char *name = MUST(getenv("RDMA_TEST_DEVICE"));
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));

	for (struct ibv_device **device = devices; *device; device++) {
		if (strcmp(ibv_get_device_name(*device), name) == 0) {
			struct ibv_context *context = ibv_open_device(*device);
			int error = errno;

			ibv_free_device_list(devices);
			errno = error;
			return context;
		}
	}
	FAIL("no device %s", name);
}

// What one end of a connection tells the other.
struct address {
	union ibv_gid gid;
	uint32_t qpn;
	uint16_t lid;
};

static inline int gid_index(void)
{
	return atoi(MUST(getenv("RDMA_TEST_GID")));
}

static inline struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = {.max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
	};

	return MUST(ibv_create_qp(pd, &init));
}

static inline struct address address_of(struct ibv_qp *qp)
{
	struct address address = {.qpn = qp->qp_num};
	struct ibv_port_attr port;

	CHECK_EQUAL(ibv_query_port(qp->context, 1, &port), 0);
	CHECK(ibv_query_gid(qp->context, 1, gid_index(), &address.gid) == 0);
	address.lid = port.lid;
	return address;
}

// To Soft-RoCE, a retry count of 7 means for ever.
static inline void connect_qp(struct ibv_qp *qp, struct address peer)
{
	struct ibv_port_attr port;

	CHECK_EQUAL(ibv_query_port(qp->context, 1, &port), 0);
	struct ibv_qp_attr attr = {
		.port_num = 1, .path_mtu = port.active_mtu, .dest_qp_num = peer.qpn,
		.qp_access_flags = READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
		.max_dest_rd_atomic = 1, .max_rd_atomic = 1, .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 6, .rnr_retry = 7,
		.ah_attr = {
			.port_num = 1, .dlid = peer.lid, .is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET,
			.grh = {.dgid = peer.gid, .sgid_index = gid_index(), .hop_limit = 64},
		},
	};

	attr.qp_state = IBV_QPS_INIT;
	CHECK_EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), 0);
	attr.qp_state = IBV_QPS_RTR;
	CHECK_EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), 0);
	attr.qp_state = IBV_QPS_RTS;
	CHECK_EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC), 0);
}

// A range of a region, as the device addresses it.
struct range {
	uint64_t address;
	uint32_t length, lkey, rkey;
};

static inline struct range range_of(const struct ibv_mr *mr)
{
	return (struct range){(uintptr_t)mr->addr, mr->length, mr->lkey, mr->rkey};
}

static inline void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct range local, struct range remote)
{
	struct ibv_sge sge = {local.address, local.length, local.lkey};
	struct ibv_send_wr *bad, wr = {
		.opcode = opcode, .sg_list = &sge, .num_sge = 1, .wr.rdma = {remote.address, remote.rkey},
	};

	CHECK_EQUAL(ibv_post_send(qp, &wr, &bad), 0);
}

static inline void post_receive(struct ibv_qp *qp, struct range local)
{
	struct ibv_sge sge = {local.address, local.length, local.lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};

	CHECK_EQUAL(ibv_post_recv(qp, &wr, &bad), 0);
}

// Waits for a completion and returns its status. It sleeps between polls, since
// Soft-RoCE needs the CPU.
static inline enum ibv_wc_status next_completion(struct ibv_cq *cq)
{
	time_t deadline = time(NULL) + PATIENCE_SECONDS;
	struct ibv_wc wc;
	int n;

	while ((n = ibv_poll_cq(cq, 1, &wc)) == 0) {
		CHECK(time(NULL) < deadline);
		usleep(500);
	}
	CHECK_EQUAL(n, 1);
	return wc.status;
}

#define COMPLETE(cq) CHECK_EQUAL(next_completion(cq), IBV_WC_SUCCESS)

// Two queue pairs connected to each other, through which a process makes the
// device read and write its regions.
struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *initiator, *target;
};

static inline void connect_loop(struct loop *loop, struct ibv_srq *srq)
{
	loop->initiator = create_qp(loop->pd, loop->cq, NULL);
	loop->target = create_qp(loop->pd, loop->cq, srq);
	connect_qp(loop->initiator, address_of(loop->target));
	connect_qp(loop->target, address_of(loop->initiator));
}

// Mends a loop after an error, with the rings that it has.
static inline void reconnect(const struct loop *loop)
{
	struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};

	CHECK_EQUAL(ibv_modify_qp(loop->initiator, &reset, IBV_QP_STATE) | ibv_modify_qp(loop->target, &reset, IBV_QP_STATE), 0);
	connect_qp(loop->initiator, address_of(loop->target));
	connect_qp(loop->target, address_of(loop->initiator));
}

static inline struct loop open_loop(void)
{
	struct loop loop = {.context = MUST(open_device())};

	loop.pd = MUST(ibv_alloc_pd(loop.context));
	loop.channel = MUST(ibv_create_comp_channel(loop.context));
	loop.cq = MUST(ibv_create_cq(loop.context, 2 * QUEUE_DEPTH, NULL, loop.channel, 0));
	connect_loop(&loop, NULL);
	return loop;
}

static inline struct ibv_mr *new_region(struct ibv_pd *pd, size_t length)
{
	return MUST(ibv_reg_mr(pd, map_anonymous(NULL, length), length, READ_WRITE));
}

static inline void free_region(struct ibv_mr *mr)
{
	void *buffer = mr->addr;
	size_t length = mr->length;

	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	CHECK(munmap(buffer, length) == 0);
}

// Has the device write a pattern into a range.
static inline void device_fill(const struct loop *loop, struct range target, unsigned seed)
{
	struct ibv_mr *source = new_region(loop->pd, target.length);

	fill(source->addr, target.length, seed);
	post(loop->initiator, IBV_WR_RDMA_WRITE, range_of(source), target);
	COMPLETE(loop->cq);
	free_region(source);
}

// Has the device read a range, and returns how many bytes match a pattern.
static inline size_t device_matching_bytes(const struct loop *loop, struct range source, unsigned seed)
{
	struct ibv_mr *copy = new_region(loop->pd, source.length);

	post(loop->initiator, IBV_WR_RDMA_READ, range_of(copy), source);
	COMPLETE(loop->cq);
	size_t matching = matching_bytes(copy->addr, source.length, seed);

	free_region(copy);
	return matching;
}

#define CHECK_DEVICE_SEES(loop, range, seed) CHECK_EQUAL(device_matching_bytes(loop, range, seed), (range).length)

// Checks that the device and the CPU see each other's writes to a region.
static inline void check_coherent(const struct loop *loop, const struct ibv_mr *mr)
{
	static unsigned seed = 1000;

	device_fill(loop, range_of(mr), ++seed);
	CHECK_PATTERN(mr->addr, mr->length, seed);
	fill(mr->addr, mr->length, ++seed);
	CHECK_DEVICE_SEES(loop, range_of(mr), seed);
}
