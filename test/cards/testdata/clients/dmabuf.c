// Registers the dma-buf that the test's own Sentry exports, from its second page on,
// and prints "= ok". Then it answers each of these lines with "= ok":
//
//	check SEED   the card reads that pattern from the dma-buf
//	fill SEED    the card writes that pattern into it
//	deregister
#include "common.h"

#include <sys/syscall.h>

#define IOVA 0x70000000

int main(void)
{
	struct loop loop = open_loop();
	int fd = syscall(SYS_tuxcall);
	char command[16];
	unsigned seed;

	setlinebuf(stdout);
	CHECK(fd >= 0);
	struct ibv_mr *mr = MUST(ibv_reg_dmabuf_mr(loop.pd, PAGE, MIB, IOVA, fd, READ_WRITE));
	struct range buffer = {IOVA, MIB, mr->lkey, mr->rkey};

	close(fd);
	for (puts("= ok"); scanf("%15s", command) == 1; puts("= ok")) {
		if (strcmp(command, "check") == 0 && scanf("%u", &seed) == 1)
			CHECK_DEVICE_SEES(&loop, buffer, seed);
		else if (strcmp(command, "fill") == 0 && scanf("%u", &seed) == 1)
			device_fill(&loop, buffer, seed);
		else
			CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	}
	return 0;
}
