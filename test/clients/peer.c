// One end of an RC connection, with a buffer, driven from stdin.
//
// It prints "= ENDPOINT", and reads the other end's. It then answers each of
// these lines with "= ok", or with "= " and a failed completion's status:
//
//	fill SEED, check SEED   write or compare a pattern, with the CPU
//	write, read, send       move the whole buffer
//	receive, wait           post the buffer for a send; wait for that send
//	stall                   register $STALL_FILE on another thread
//	flood                   write until a completion fails
#include "endpoint.h"

#include <pthread.h>

static void *register_file(void *pd)
{
	int fd = open(MUST(getenv("STALL_FILE")), O_RDONLY);
	size_t length = lseek(fd, 0, SEEK_END);

	ibv_reg_mr(pd, map(NULL, length, PROT_READ, MAP_SHARED, fd, 0), length, IBV_ACCESS_REMOTE_READ);
	puts("registered");
	return NULL;
}

int main(void)
{
	setlinebuf(stdout);
	struct ibv_context *context = MUST(open_device());
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	struct ibv_qp *qp = create_qp(pd, cq, NULL);
	char *buffer = map_anonymous(NULL, PEER_LENGTH + PAGE) + 77;
	struct range local = range_of(MUST(ibv_reg_mr(pd, buffer, PEER_LENGTH, READ_WRITE)));
	struct endpoint remote = exchange((struct endpoint){address_of(qp), local});
	char command[16];
	unsigned seed;

	connect_qp(qp, remote.address);
	puts("= ok");
	while (scanf("%15s", command) == 1) {
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		if (strcmp(command, "fill") == 0 && scanf("%u", &seed) == 1) {
			fill(buffer, PEER_LENGTH, seed);
		} else if (strcmp(command, "check") == 0 && scanf("%u", &seed) == 1) {
			CHECK_PATTERN(buffer, PEER_LENGTH, seed);
		} else if (strcmp(command, "receive") == 0) {
			post_receive(qp, local);
		} else if (strcmp(command, "stall") == 0) {
			CHECK_EQUAL(pthread_create(&(pthread_t){0}, NULL, register_file, pd), 0);
			sleep(1);
		} else if (strcmp(command, "flood") == 0) {
			do
				post(qp, IBV_WR_RDMA_WRITE, local, remote.buffer);
			while ((status = next_completion(cq)) == IBV_WC_SUCCESS);
		} else {
			if (strcmp(command, "write") == 0)
				post(qp, IBV_WR_RDMA_WRITE, local, remote.buffer);
			else if (strcmp(command, "read") == 0)
				post(qp, IBV_WR_RDMA_READ, local, remote.buffer);
			else if (strcmp(command, "send") == 0)
				post(qp, IBV_WR_SEND, local, remote.buffer);
			else
				CHECK(strcmp(command, "wait") == 0);
			status = next_completion(cq);
		}
		printf("= %s\n", status == IBV_WC_SUCCESS ? "ok" : ibv_wc_status_str(status));
	}
	return 0;
}
