// Registers regions among pages that bear the mark at which the lab's cards
// report a violation. It answers each of these lines with "= ok":
//
//	register, deregister
//	flood   unmap the regions, mark fresh memory, and write into them without end
//
// With an argument, it only marks fresh memory.
#include "common.h"

#define REGIONS 3
#define REGION_PAGES 200

static const char mark[] = "not for the card";

static char *marked_pages(size_t count)
{
	char *pages = map_anonymous(NULL, count * PAGE);

	for (size_t i = 0; i < count; i++)
		memcpy(pages + i * PAGE, mark, sizeof(mark));
	return pages;
}

// Region 0 is contiguous. In the others, marked pages lie between those of the region.
static struct ibv_mr *register_among_marks(struct ibv_pd *pd, int kind)
{
	char *start = marked_pages(REGION_PAGES + 2) + PAGE;

	if (kind > 0) {
		char *scattered = marked_pages(2 * REGION_PAGES);

		for (int i = 0; i < REGION_PAGES; i++)
			CHECK(mremap(scattered + 2 * i * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, start + i * PAGE) != MAP_FAILED);
	}
	memset(start, 0, REGION_PAGES * PAGE);
	return MUST(ibv_reg_mr(pd, start + 100, REGION_PAGES * PAGE - 200, kind == 2 ? 0 : READ_WRITE));
}

static void flood(struct loop loop, struct ibv_mr **regions)
{
	loop.cq = MUST(ibv_create_cq(loop.context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	connect_loop(&loop, NULL);
	for (int i = 0; i < REGIONS; i++)
		CHECK(munmap(regions[i]->addr - 100, REGION_PAGES * PAGE) == 0);
	marked_pages(4096);
	for (unsigned round = 0;; round++) {
		post(loop.initiator, IBV_WR_RDMA_WRITE, range_of(regions[2]), range_of(regions[round % 2]));
		COMPLETE(loop.cq);
		if (round == 1)
			puts("= ok");
	}
}

int main(int argc, char **argv)
{
	if (argc > 1)
		return !marked_pages(8192);
	setlinebuf(stdout);
	struct loop loop = {.context = MUST(open_device())};
	struct ibv_mr *regions[REGIONS];
	char command[16];

	loop.pd = MUST(ibv_alloc_pd(loop.context));
	while (scanf("%15s", command) == 1) {
		if (strcmp(command, "flood") == 0)
			flood(loop, regions);
		for (int i = 0; i < REGIONS; i++) {
			if (strcmp(command, "register") == 0)
				regions[i] = register_among_marks(loop.pd, i);
			else
				CHECK_EQUAL(ibv_dereg_mr(regions[i]), 0);
		}
		puts("= ok");
	}
	return 0;
}
