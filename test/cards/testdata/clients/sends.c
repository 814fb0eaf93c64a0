// Usage: sends COUNT
//
// Sends COUNT numbered messages to itself, and checks each. A trace of its system
// calls shows /mark/sends before and after that, and /mark/registration around a verb.
#include "common.h"

static void poll_for(struct ibv_cq *cq, int count)
{
	struct ibv_wc done[2 * QUEUE_DEPTH];

	for (int n; count > 0; count -= n) {
		CHECK((n = ibv_poll_cq(cq, count, done)) >= 0);
		for (int i = 0; i < n; i++)
			CHECK_EQUAL(done[i].status, IBV_WC_SUCCESS);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	uint64_t count = atol(argv[1]);
	struct loop loop = open_loop();
	struct ibv_sge pieces[QUEUE_DEPTH];
	struct ibv_send_wr batch[QUEUE_DEPTH], *bad;

	access("/mark/registration", F_OK);
	struct ibv_mr *mr = new_region(loop.pd, PAGE);
	access("/mark/registration", F_OK);
	uint64_t *sent = mr->addr, *received = sent + QUEUE_DEPTH;

	for (int i = 0; i < QUEUE_DEPTH; i++) {
		pieces[i] = (struct ibv_sge){(uintptr_t)&sent[i], sizeof(*sent), mr->lkey};
		batch[i] = (struct ibv_send_wr){
			.opcode = IBV_WR_SEND, .sg_list = &pieces[i], .num_sge = 1, .next = i + 1 < QUEUE_DEPTH ? &batch[i + 1] : NULL,
		};
	}
	access("/mark/sends", F_OK);
	for (uint64_t first = 1; first <= count; first += QUEUE_DEPTH) {
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			sent[i] = first + i;
			post_receive(loop.target, (struct range){(uintptr_t)&received[i], sizeof(*received), mr->lkey});
		}
		CHECK_EQUAL(ibv_post_send(loop.initiator, batch, &bad), 0);
		poll_for(loop.cq, 2 * QUEUE_DEPTH);
		CHECK(memcmp(sent, received, QUEUE_DEPTH * sizeof(*sent)) == 0);
	}
	access("/mark/sends", F_OK);
	return 0;
}
