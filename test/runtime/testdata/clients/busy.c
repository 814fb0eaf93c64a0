// Is written to by a peer while its own threads transfer, register and fork. Each round
// starts as peer.c does, and has two more lines: "revoked", and then "again".
#include "endpoint.h"
#include <pthread.h>
#include <stdatomic.h>

static struct loop loop;
static struct ibv_mr *scratch;
static atomic_bool stop;

static void *transfer(void *unused)
{
	struct range range = range_of(scratch);
	struct ibv_sge sge = {range.address, PAGE, range.lkey};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .wr.rdma = {range.address + PAGE, range.rkey}};
	struct ibv_wc wc[QUEUE_DEPTH];
	for (; !stop; usleep(2000)) {
		ibv_post_send(loop.initiator, &wr, &bad);
		ibv_poll_cq(loop.cq, QUEUE_DEPTH, wc);
	}
	return NULL;
}

static void *register_memory(void *unused)
{
	for (; !stop; usleep(1000)) {
		char *buffer = map_anonymous(NULL, MIB);
		struct ibv_mr *mr = ibv_reg_mr(loop.pd, buffer, MIB, READ_WRITE);
		CHECK(mr ? !ibv_dereg_mr(mr) : errno == EIO);
		munmap(buffer, MIB);
	}
	return NULL;
}

static void *fork_children(void *unused)
{
	for (; !stop; usleep(10000)) {
		int status;
		pid_t pid = fork();
		if (pid == 0)
			_exit(0);
		CHECK(waitpid(pid, &status, 0) == pid && status == 0);
	}
	return NULL;
}

static bool await(const char *word)
{
	char line[16];
	return scanf("%15s", line) == 1 && strcmp(line, word) == 0;
}

int main(void)
{
	void *(*jobs[])(void *) = {transfer, register_memory, fork_children};
	pthread_t threads[3];
	setlinebuf(stdout);
	do {
		loop = open_loop();
		scratch = new_region(loop.pd, 2 * PAGE);
		struct ibv_mr *target = new_region(loop.pd, PEER_LENGTH);
		struct ibv_qp *qp = create_qp(loop.pd, loop.cq, NULL);
		connect_qp(qp, exchange((struct endpoint){address_of(qp), range_of(target)}).address);
		stop = false;
		for (int i = 0; i < 3; i++)
			CHECK(!pthread_create(&threads[i], NULL, jobs[i], NULL));
		puts("= ok");

		CHECK(await("revoked"));
		CHECK_PATTERN(target->addr, PEER_LENGTH, 1);
		fill(target->addr, PEER_LENGTH, 2);
		fill(scratch->addr, 2 * PAGE, 3);
		usleep(50000);
		CHECK_PATTERN(target->addr, PEER_LENGTH, 2);
		CHECK_PATTERN(scratch->addr, 2 * PAGE, 3);

		stop = true;
		for (int i = 0; i < 3; i++)
			pthread_join(threads[i], NULL);
		CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_qp(loop.initiator) && !ibv_destroy_qp(loop.target));
		free_region(target);
		free_region(scratch);
		CHECK(!ibv_destroy_cq(loop.cq) && !ibv_destroy_comp_channel(loop.channel) && !ibv_dealloc_pd(loop.pd));
		CHECK(!ibv_close_device(loop.context));
		CHECK_EQUAL(pinned_bytes(), 0);
		puts("= ok");
	} while (await("again"));
	return 0;
}
