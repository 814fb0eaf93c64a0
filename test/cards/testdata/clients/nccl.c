// Usage: nccl LIBRARY OFFSET
//
// One end of two connections through NCCL's InfiniBand transport, whose table is at
// OFFSET in LIBRARY. It sends patterns to the other end, checks those that it gets,
// in the host's memory and in the GPU's, and prints "= ok" and then "= " and what NCCL says of its devices.
#include "exchange.h"
#include "gpu.h"

#include <dlfcn.h>
#include <link.h>

#define CHECK_NCCL(call) CHECK_EQUAL(call, 0)
#define HANDLE_SIZE 128
#define HOST_MEMORY 1
#define GPU_MEMORY 2

struct properties {
	char *name, *pci_path;
	uint64_t guid;
	int memory_kinds, global_regions, force_flush, speed, port;
	char rest[256];
};

// The start of version 12 of NCCL's interface to a network.
struct transport {
	const char *name;
	int (*init)(void **context, uint64_t id, int *traffic_class, void *logger, void *profiler);
	int (*devices)(int *count);
	int (*get_properties)(int device, struct properties *);
	int (*listen)(void *context, int device, void *handle, void **listener);
	int (*connect)(void *context, int device, void *handle, void **end, void **gpu_end);
	int (*accept)(void *listener, void **end, void **gpu_end);
	int (*reg_mr)(void *end, void *data, size_t size, int kind, void **region);
	int (*reg_mr_dmabuf)(void *end, void *data, size_t size, int kind, uint64_t offset, int fd, void **region);
	int (*dereg_mr)(void *end, void *region);
	int (*isend)(void *end, void *data, size_t size, int tag, void *region, void *event, void **request);
	int (*irecv)(void *end, int count, void **data, size_t *sizes, int *tags, void **regions, void **events, void **request);
	void *iflush;
	int (*test)(void *request, int *done, int *sizes);
	int (*close_send)(void *end);
	int (*close_recv)(void *end);
};

static const struct transport *net;

struct end {
	void *connection, *data, *region;
};

// With a pause of 0 it spins, as NCCL's proxy thread does.
static void swap(struct end out, struct end in, size_t size, unsigned pause)
{
	void *sending = NULL, *receiving = NULL, *no_event = NULL;
	int sent = 0, received = 0, tag = 0, length;

	while (!sent || !received) {
		if (!receiving)
			CHECK_NCCL(net->irecv(in.connection, 1, &in.data, &size, &tag, &in.region, &no_event, &receiving));
		else if (!received)
			CHECK_NCCL(net->test(receiving, &received, &length));
		if (!sending)
			CHECK_NCCL(net->isend(out.connection, out.data, size, tag, out.region, NULL, &sending));
		else if (!sent)
			CHECK_NCCL(net->test(sending, &sent, &length));
		if (pause)
			usleep(pause);
	}
}

static void transfer(struct end out, struct end in, size_t size, unsigned seed)
{
	fill(out.data, size, seed);
	swap(out, in, size, 200);
	CHECK_PATTERN(in.data, size, seed);
}

// As NCCL's proxy does with what cuMemGetHandleForAddressRange gives it.
static struct end in_video_memory(void *connection, size_t size)
{
	struct video video = gpu_new_video(size);
	struct end end = {connection, video.at};

	CHECK_NCCL(net->reg_mr_dmabuf(connection, video.at, size, GPU_MEMORY, 0, video.dmabuf, &end.region));
	close(video.dmabuf);
	return end;
}

static void transfer_between_gpus(struct end out, struct end in)
{
	const size_t size = MIB / 4;

	gpu_open();
	out = in_video_memory(out.connection, size);
	in = in_video_memory(in.connection, size);
	transfer(out, in, size, SIZE_COUNT);
	CHECK_NCCL(net->dereg_mr(out.connection, out.region));
	CHECK_NCCL(net->dereg_mr(in.connection, in.region));
}

// Swaps 4 MiB count times, and returns the seconds that this took.
static double time_swaps(struct end out, struct end in, int count)
{
	struct timespec start, end;
	swap(out, in, 4 * MIB, 0);
	clock_gettime(CLOCK_MONOTONIC, &start);
	while (count--)
		swap(out, in, 4 * MIB, 0);
	clock_gettime(CLOCK_MONOTONIC, &end);
	return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
}

static void print_devices(void)
{
	struct properties p;
	int count;

	CHECK_NCCL(net->devices(&count));
	printf("= %s", net->name);
	for (int i = 0; i < count; i++) {
		CHECK_NCCL(net->get_properties(i, &p));
		printf(" %s:%d at %s, guid %lx, %d Mbit/s, memory kinds %d, flush %d;", p.name, p.port, p.pci_path, p.guid, p.speed,
		       p.memory_kinds, p.force_flush);
	}
	printf("\n");
}

int main(int argc, char **argv)
{
	struct end out = {.data = map_anonymous(NULL, MAX_SIZE)}, in = {.data = map_anonymous(NULL, MAX_SIZE)};
	char handle[HANDLE_SIZE] = {};
	void *context, *listener, *gpu_end = NULL;
	struct link_map *library;
	int any_class = -1;

	setlinebuf(stdout);
	CHECK(argc == 3);
	CHECK(dlinfo(MUST(dlopen(argv[1], RTLD_NOW)), RTLD_DI_LINKMAP, &library) == 0);
	net = (void *)(library->l_addr + strtoul(argv[2], NULL, 0));
	CHECK_NCCL(net->init(&context, 0, &any_class, NULL, NULL));
	CHECK_NCCL(net->listen(context, 0, handle, &listener));
	void *peer = exchange(handle, sizeof(handle));

	while (!out.connection || !in.connection) {
		if (!out.connection)
			CHECK_NCCL(net->connect(context, 0, peer, &out.connection, &gpu_end));
		if (!in.connection)
			CHECK_NCCL(net->accept(listener, &in.connection, &gpu_end));
		usleep(200);
	}
	CHECK_NCCL(net->reg_mr(out.connection, out.data, MAX_SIZE, HOST_MEMORY, &out.region));
	CHECK_NCCL(net->reg_mr(in.connection, in.data, MAX_SIZE, HOST_MEMORY, &in.region));
	for (size_t i = 0; i < SIZE_COUNT; i++)
		transfer(out, in, sizes[i], i);
	transfer_between_gpus(out, in);
	puts("= ok");
	print_devices();
	for (int count; scanf("%d", &count) == 1;)
		printf("= %f\n", time_swaps(out, in, count));
	CHECK_NCCL(net->dereg_mr(out.connection, out.region));
	CHECK_NCCL(net->dereg_mr(in.connection, in.region));
	CHECK_NCCL(net->close_send(out.connection));
	CHECK_NCCL(net->close_recv(in.connection));
	return 0;
}
