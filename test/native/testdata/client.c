// For each line "WORK COUNT FIRMWARE_MICROSECONDS", prints the nanoseconds that the work took.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(x) ({ __auto_type value = (x); if (!value) { perror(#x); exit(1); } value; })

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp **qps;
static char page[4096] __attribute__((aligned(4096))) = {1};

static struct ibv_qp *connected_qp(void)
{
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {16, 16, 1, 1, 0}};
	struct ibv_qp *qp = MUST(ibv_create_qp(pd, &init));

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = {.qp_state = state, .port_num = 1, .ah_attr = {.dlid = 1, .port_num = 1}};
		MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_RTR ? IBV_QP_AV : 0)));
	}
	return qp;
}

static void read_identity(void)
{
	static const char *const names[] = {"node_guid", "board_id", "fw_ver", "ports/1/link_layer", "ports/1/state"};
	char text[128];

	ibv_free_device_list(MUST(ibv_get_device_list(NULL)));
	for (size_t i = 0; i < sizeof names / sizeof *names; i++)
		MUST(ibv_read_sysfs_file(context->device->ibdev_path, names[i], text, sizeof text) > 0);
}

static void work(const char *name, int i)
{
	if (!strcmp(name, "getppid"))
		getppid();
	else if (!strcmp(name, "pd"))
		MUST(!ibv_dealloc_pd(MUST(ibv_alloc_pd(context))));
	else if (!strcmp(name, "mr"))
		MUST(!ibv_dereg_mr(MUST(ibv_reg_mr(pd, page, sizeof page, IBV_ACCESS_LOCAL_WRITE))));
	else if (!strcmp(name, "qp"))
		qps[i] = connected_qp();
	else
		read_identity();
}

int main(void)
{
	char name[16];
	int count, firmware;

	context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));
	pd = MUST(ibv_alloc_pd(context));
	setlinebuf(stdout);
	while (scanf("%15s %d %d", name, &count, &firmware) == 3) {
		struct timespec start, end;

		// The simulated driver takes its time from this size, which the provider rounds up.
		cq = MUST(ibv_create_cq(context, firmware ? 64 * firmware - 1 : 1, NULL, NULL, 0));
		qps = MUST(calloc(count, sizeof *qps));
		puts("ready");
		MUST(scanf("%15s", name) == 1);
		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int i = 0; i < count; i++)
			work(name, i);
		clock_gettime(CLOCK_MONOTONIC, &end);
		printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
		MUST(scanf("%15s", name) == 1);
		for (int i = 0; i < count && qps[i]; i++)
			MUST(!ibv_destroy_qp(qps[i]));
		MUST(!ibv_destroy_cq(cq));
		free(qps);
	}
}
