// The three parties to a kill: a victim, a writer whose device writes into it,
// and a canary that takes the pages which the victim leaves.
#include "trial.h"

#define TARGET_SIZE (4 * MIB)
#define WRITE_SIZE (16 * PAGE)
#define WRITES_IN_FLIGHT 4

static void connect_to(struct ibv_qp *qp, uint32_t qpn)
{
	struct address peer = address_of(qp);

	peer.qpn = qpn;
	connect_qp(qp, peer);
}

static struct relative victim;

// These two keep verbs under way, for the kill to land in.
static void *churn_regions(void *pd)
{
	for (size_t i = 0;; i++)
		free_region(new_region(pd, PAGE << i % 11));
	return NULL;
}

static void churn_queues(struct ibv_pd *pd)
{
	for (;;) {
		struct ibv_cq *cq = MUST(ibv_create_cq(pd->context, QUEUE_DEPTH, NULL, NULL, 0));

		CHECK(ibv_destroy_qp(create_qp(pd, cq, NULL)) == 0 && ibv_destroy_cq(cq) == 0);
	}
}

static void be_victim(struct relative parent)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_qp *qp = create_qp(pd, MUST(ibv_create_cq(pd->context, QUEUE_DEPTH, NULL, NULL, 0)), NULL);
	struct ibv_mr *target = new_region(pd, TARGET_SIZE);
	uint32_t writer;

	// Nothing but the region holds the second half.
	CHECK(munmap((char *)target->addr + TARGET_SIZE / 2, TARGET_SIZE / 2) == 0);
	ANSWER("%u %lu %u", qp->qp_num, (uintptr_t)target->addr, target->rkey);
	meet(parent);
	HEAR(parent, writer);
	connect_to(qp, writer);
	meet(parent);
	while (!*(volatile char *)target->addr)
		usleep(1000);
	meet(parent);
	start_thread(churn_regions, pd);
	churn_queues(pd);
}

// Answers with the arguments for "aim".
COMMAND(victim)
{
	if ((victim = start_doomed()).pid == 0)
		be_victim(victim);
	meet(victim);
}

// Takes the answer of "aim".
COMMAND(accept)
{
	uint32_t writer = arg[0];

	TELL(victim, writer);
	meet(victim);
	ANSWER("ok");
}

// Answers once the victim has seen the writer's bytes.
COMMAND(hit)
{
	meet(victim);
	ANSWER("ok");
}

static struct writer {
	struct ibv_qp *qp;
	struct range target;
	pthread_t thread;
	atomic_bool failed;
} writers[1024];
static size_t writer_count;
static struct ibv_mr *source;

COMMAND(aim)
{
	if (!source) {
		source = new_region(open_pd(), WRITE_SIZE);
		memset(source->addr, 0xff, WRITE_SIZE);
	}
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(source->context));
	struct ibv_qp *qp = create_qp(source->pd, MUST(ibv_create_cq(source->context, QUEUE_DEPTH, NULL, channel, 0)), NULL);

	CHECK(writer_count < sizeof(writers) / sizeof(writers[0]));
	writers[writer_count++] = (struct writer){qp, {.address = arg[1], .rkey = arg[2]}};
	connect_to(qp, arg[0]);
	ANSWER("%u", qp->qp_num);
}

// Sleeps while it waits, since many writers may be waiting for their errors.
static enum ibv_wc_status await_completion(struct ibv_cq *cq)
{
	for (;;) {
		struct ibv_wc wc;
		void *cookie;

		CHECK_EQUAL(ibv_req_notify_cq(cq, 0), 0);
		if (ibv_poll_cq(cq, 1, &wc) == 1)
			return wc.status;
		CHECK(ibv_get_cq_event(cq->channel, &cq, &cookie) == 0);
		ibv_ack_cq_events(cq, 1);
	}
}

static void *write_until_error(void *argument)
{
	struct writer *writer = argument;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	for (size_t i = 0; status == IBV_WC_SUCCESS; i++) {
		struct range target = writer->target;

		// The stride visits every part of the target, and starts at its first byte.
		target.address += i * 37 * WRITE_SIZE % TARGET_SIZE;
		post(writer->qp, IBV_WR_RDMA_WRITE, range_of(source), target);
		if (i >= WRITES_IN_FLIGHT - 1)
			status = await_completion(writer->qp->send_cq);
	}
	writer->failed = true;
	return NULL;
}

COMMAND(flood)
{
	struct writer *writer = &writers[writer_count - 1];

	writer->thread = start_thread(write_until_error, writer);
	ANSWER("ok");
}

// Checks that the newest writer has had no error yet.
COMMAND(flooding)
{
	CHECK(!writers[writer_count - 1].failed);
	ANSWER("ok");
}

// Waits until every writer has had its error, and answers with their number.
COMMAND(errors)
{
	for (size_t i = 0; i < writer_count; i++)
		join_thread(writers[i].thread);
	ANSWER("%zu", writer_count);
}

static pthread_t canary;
static atomic_bool canary_stops;

// gVisor reuses freed pages without giving them back to the host, small and huge
// ones apart, and only where it can fill them at once.
static void check_fresh_pages(void)
{
	const size_t sizes[] = {MIB, MIB, TARGET_SIZE, TARGET_SIZE};
	char *pages[4];

	for (int i = 0; i < 4; i++) {
		pages[i] = map(NULL, sizes[i], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (i % 2 ? MAP_POPULATE : 0), -1, 0);
		for (size_t at = 0; at < sizes[i]; at += WRITE_SIZE)
			pages[i][at + 1] = 0;
	}
	usleep(10 * 1000);
	for (int i = 0; i < 4; i++) {
		// The writer fills whole pages.
		for (size_t at = 0; at < sizes[i]; at += PAGE)
			CHECK_EQUAL(pages[i][at], 0);
		CHECK(munmap(pages[i], sizes[i]) == 0);
	}
}

static void *be_canary(void *unused)
{
	while (!canary_stops)
		check_fresh_pages();
	check_fresh_pages();
	return NULL;
}

COMMAND(canary)
{
	canary_stops = false;
	canary = start_thread(be_canary, NULL);
	ANSWER("ok");
}

COMMAND(clean)
{
	canary_stops = true;
	join_thread(canary);
	ANSWER("ok");
}
