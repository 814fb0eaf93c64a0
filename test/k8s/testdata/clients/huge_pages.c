// Tries each way to get huge pages that a pod with hugepages-2Mi has on Linux,
// and prints how far it gets. The argument is the directory of a HugePages volume.
#include "common.h"

#define LENGTH (4 * MIB)

static void try_mapping(struct ibv_pd *pd, const char *name, int flags, int fd)
{
	char *buffer = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, flags, fd, 0);

	printf("%s: mmap %s\n", name, errno_name(buffer == MAP_FAILED ? errno : 0));
	if (buffer == MAP_FAILED)
		return;
	printf("%s: register %s\n", name, errno_name(ibv_reg_mr(pd, buffer, LENGTH, READ_WRITE) ? 0 : errno));
	fill(buffer, LENGTH, 1);
	printf("%s: written\n", name);
}

int main(int argc, char **argv)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(MUST(open_device())));
	int fd;

	setlinebuf(stdout);
	CHECK(argc == 2 && chdir(argv[1]) == 0);
	try_mapping(pd, "MAP_HUGETLB", MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1);
	printf("MFD_HUGETLB: %s\n", errno_name(memfd_create("huge", MFD_HUGETLB) < 0 ? errno : 0));
	fd = open("file", O_RDWR | O_CREAT, 0600);
	printf("volume: create %s\n", errno_name(fd < 0 || ftruncate(fd, LENGTH) ? errno : 0));
	try_mapping(pd, "volume", MAP_SHARED, fd);
	return 0;
}
