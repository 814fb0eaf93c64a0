// Takes memory from DPDK's allocator, as SPDK does, and has the card write to it. The arguments are the EAL's.
// Libraries: -l:librte_eal.so.25
#include "common.h"

int rte_eal_init(int argc, char **argv);
void *rte_malloc(const char *type, size_t size, unsigned align);
int rte_eal_cleanup(void);

int main(int argc, char **argv)
{
	const size_t length = 3 * MIB;

	CHECK(rte_eal_init(argc, argv) >= 0);
	void *buffer = MUST(rte_malloc("test", length, 4096));
	struct loop loop = open_loop();
	struct ibv_mr *mr = MUST(ibv_reg_mr(loop.pd, buffer, length, READ_WRITE));

	device_fill(&loop, (struct range){(uintptr_t)buffer + MIB, MIB, mr->lkey, mr->rkey}, 1);
	CHECK_PATTERN((char *)buffer + MIB, MIB, 1);
	puts("written and checked");
	return ibv_dereg_mr(mr) || rte_eal_cleanup();
}
