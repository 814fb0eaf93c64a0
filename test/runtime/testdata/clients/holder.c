// holder holds verbs objects at the command of its standard input. It answers
// each line with "ok", "ok N" or "error ERRNO".
//
//   open        open the device and allocate a PD
//   close       close it, with all that it holds
//   reg MIB     register that much fresh memory; answers the region's number
//   again N     register region N's memory once more
//   unmap N     unmap region N's memory, and keep the region
//   dereg N     deregister region N
//   pd          allocate another PD
//   touch MIB   fill that much memory, and keep it
//   vmpin       answer VmPin, in kB
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_REGIONS = 64, NO_VALUE = -1, FAILED = -2 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *regions[MAX_REGIONS];
static int region_count;

static long open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	if (!devices)
		return FAILED;
	context = NULL;
	errno = ENODEV;
	for (int i = 0; devices[i]; i++)
		if (!strcmp(ibv_get_device_name(devices[i]), getenv("RDMA_TEST_DEVICE")))
			context = ibv_open_device(devices[i]);
	pd = context ? ibv_alloc_pd(context) : NULL;
	int saved = errno;
	ibv_free_device_list(devices);
	errno = saved;
	return pd ? NO_VALUE : FAILED;
}

static void *map(size_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		abort();
	return memory;
}

static long add_region(void *memory, size_t length)
{
	if (region_count == MAX_REGIONS)
		abort();
	regions[region_count] = ibv_reg_mr(pd, memory, length, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	return regions[region_count] ? region_count++ : FAILED;
}

static long vmpin(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	if (!status)
		return FAILED;
	char line[256];
	long kb = FAILED;
	while (fgets(line, sizeof(line), status))
		sscanf(line, "VmPin: %ld", &kb);
	fclose(status);
	errno = ENOENT;
	return kb;
}

static long run(const char *command, long n)
{
	size_t length = (size_t)n << 20;
	if (!strcmp(command, "open"))
		return open_device();
	if (!strcmp(command, "close"))
		return ibv_close_device(context) ? FAILED : NO_VALUE;
	if (!strcmp(command, "reg"))
		return add_region(map(length), length);
	if (!strcmp(command, "again"))
		return add_region(regions[n]->addr, regions[n]->length);
	if (!strcmp(command, "unmap"))
		return munmap(regions[n]->addr, regions[n]->length) ? FAILED : NO_VALUE;
	if (!strcmp(command, "dereg"))
		return (errno = ibv_dereg_mr(regions[n])) ? FAILED : NO_VALUE;
	if (!strcmp(command, "pd"))
		return ibv_alloc_pd(context) ? NO_VALUE : FAILED;
	if (!strcmp(command, "touch"))
		return memset(map(length), 1, length) ? NO_VALUE : FAILED;
	if (!strcmp(command, "vmpin"))
		return vmpin();
	abort();
}

int main(void)
{
	char line[64], command[64];
	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin)) {
		long n = 0;
		if (sscanf(line, "%63s %ld", command, &n) < 1)
			continue;
		long result = run(command, n);
		if (result == FAILED)
			printf("error %s\n", strerrorname_np(errno));
		else if (result == NO_VALUE)
			printf("ok\n");
		else
			printf("ok %ld\n", result);
	}
	return 0;
}
