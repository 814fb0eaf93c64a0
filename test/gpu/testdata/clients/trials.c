// Libraries: -lmlx5
//
// Runs each trial that a line names, in a child. After each step it prints "= " and the result,
// and waits for a line. A trial ends with "= end".
#include "gpu.h"

#include <infiniband/mlx5dv.h>

#define SMALL (16 * MIB)
// This is above the sandbox's budget.
#define LARGE (96 * MIB)
#define BASE 0x200000000
#define STEP(format, ...) (printf("= " format "\n", ##__VA_ARGS__), (void)CHECK(getchar() == '\n'))

static const char *argument;

static void try_region(struct loop *loop, void *at, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(loop->pd, at, length, READ_WRITE);

	if (!mr)
		return STEP("ibv_reg_mr %s", errno_name(errno));
	check_coherent(loop, mr);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	STEP("ibv_reg_mr ok");
}

static void dmabuf(void)
{
	struct loop loop = open_loop();
	struct video video = gpu_new_video(2 * MIB);

	STEP("size %ld", lseek(video.dmabuf, 0, SEEK_END));
	struct ibv_mr *mr = MUST(ibv_reg_dmabuf_mr(loop.pd, PAGE, MIB, BASE, video.dmabuf, READ_WRITE));
	struct range range = {BASE, 16 * PAGE, mr->lkey, mr->rkey};

	close(video.dmabuf);
	memset(video.at, 0, 18 * PAGE);
	device_fill(&loop, range, 1);
	CHECK_PATTERN(video.at + PAGE, range.length, 1);
	CHECK(!video.at[PAGE - 1] && !video.at[PAGE + range.length]);
	fill(video.at + PAGE, range.length, 2);
	CHECK_DEVICE_SEES(&loop, range, 2);
	try_region(&loop, video.at, PAGE);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	STEP("deregistered");
}

static void dmabuf_mapping(void)
{
	struct video video = gpu_new_video(2 * MIB);
	char *at = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, video.dmabuf, PAGE);

	if (at == MAP_FAILED)
		return STEP("not mapped");
	close(video.dmabuf);
	fill(at, 2 * PAGE, 3);
	CHECK_PATTERN(video.at + PAGE, 2 * PAGE, 3);
	STEP("mapped");
}

static void share_with_card(void)
{
	struct loop loop = open_loop();
	char *private = map_anonymous(NULL, SMALL), *shared = map(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint32_t first = gpu_new_handle(), second = gpu_new_handle();

	STEP("%#x", gpu_register(first, private, SMALL, true));
	STEP("%#x", gpu_register(second, shared, SMALL, true));
	try_region(&loop, shared, 16 * PAGE);
	gpu_free(first);
	gpu_free(second);
	STEP("freed");
}

static void bad_address(void)
{
	STEP("%#x", gpu_register(gpu_new_handle(), (void *)BASE, MIB, true));
}

// Takes host memory in the way that the argument names.
static uint32_t take(uint32_t handle, size_t length)
{
#define IS(name) (strcmp(argument, name) == 0)
	if (IS("pin"))
		return gpu_register(handle, map_anonymous(NULL, length), length, true);
	if (IS("memory"))
		return gpu_new_memory(handle, GPU_SYSTEM, 0x10, NULL, length, gpu_open_node("/dev/nvidiactl"));
	if (IS("heap"))
		return gpu_allocate_from_heap(handle, length);
	if (IS("pool"))
		return gpu_uvm(UVM_POOL, BASE, length, 0);
	if (IS("managed"))
		return gpu_map_managed(length) != MAP_FAILED ? 0 : errno == ENOMEM ? GPU_NO_MEMORY : errno;
	return gpu_allocate(handle, IS("deviceless") ? GPU_DEVICELESS : GPU_SYSTEM, length);
}

static void take_little(void)
{
	STEP("%#x", take(gpu_new_handle(), SMALL));
}

static void take_much(void)
{
	STEP("%#x", take(gpu_new_handle(), LARGE));
}

// The trials below keep memory past its handle, and then let go of it.
#define KEEP(keep) ({ \
	uint32_t handle = gpu_new_handle(); \
	CHECK_EQUAL(take(handle, SMALL), 0); \
	__auto_type kept = (keep); \
	gpu_free(handle); \
	STEP("kept"); \
	kept; \
})

static void keep_duplicate(void)
{
	gpu_free(KEEP(gpu_duplicate(handle)));
	STEP("freed");
}

static void keep_in_uvm(void)
{
	CHECK_EQUAL(gpu_uvm(UVM_CREATE, BASE, SMALL, 0), 0);
	CHECK_EQUAL(KEEP(gpu_uvm(UVM_MAP, BASE, SMALL, handle)), 0);
	STEP("%#x", gpu_uvm(UVM_UNMAP, BASE + MIB, MIB, 0));
	STEP("%#x", gpu_uvm(UVM_UNMAP, BASE, MIB, 0));
	STEP("%#x", gpu_uvm(UVM_FREE, BASE, SMALL, 0));
}

static void keep_export(void)
{
	int fd = KEEP(gpu_export(handle));
	uint32_t imported = gpu_import(fd);

	close(fd);
	STEP("imported");
	gpu_free(imported);
	STEP("freed");
}

static void keep_in_object(void)
{
	uint32_t surface = gpu_new_handle();

	CHECK_EQUAL(KEEP(gpu_new_object(GPU_DEVICE, &surface, 0xda, (uint32_t[4]){handle}, 16)), 0);
	gpu_free(GPU_DEVICE);
	STEP("freed with its device");
}

static void keep_control_file(void)
{
	CHECK_EQUAL(take(gpu_new_handle(), SMALL), 0);
	close(gpu.control);
	STEP("kept");
	close(gpu.device);
	STEP("closed");
}

static void keep_mapping(void)
{
	struct loop loop = open_loop();
	char *at = KEEP(gpu_map(handle, SMALL, GPU_SYSTEM));

	try_region(&loop, at, 16 * PAGE);
	try_region(&loop, at + SMALL - 16 * PAGE - 100, 16 * PAGE);
	CHECK(munmap(at, SMALL) == 0);
	STEP("unmapped");
}

static void managed(void)
{
	char *at = gpu_map_managed(SMALL);
	int status;

	CHECK(at != MAP_FAILED);
	fill(at, PAGE, 1);
	if (fork() == 0)
		_exit(0);
	CHECK(wait(&status) > 0);
	STEP("forked");
	CHECK_PATTERN(at, PAGE, 1);
	CHECK(munmap(at, SMALL) == 0);
	STEP("unmapped");
}

static void doorbell(void)
{
	struct loop loop = open_loop();
	struct mlx5dv_qp qp = {0};
	struct mlx5dv_obj object = {.qp = {loop.initiator, &qp}};
	uint32_t handle = gpu_new_handle();

	CHECK_EQUAL(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), 0);
	check_coherent(&loop, new_region(loop.pd, PAGE));
	STEP("%#x", gpu_register(handle, (void *)((uintptr_t)qp.bf.reg & -PAGE), PAGE, true));
	gpu_free(handle);
	STEP("freed");
}

static void file(void)
{
	int fd = open(argument, O_RDWR | O_CREAT | O_EXCL, 0600);

	CHECK(fd >= 0 && unlink(argument) == 0 && ftruncate(fd, 8 * MIB) == 0);
	STEP("%#x", gpu_register(gpu_new_handle(), map((void *)BASE, 8 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), 8 * MIB, true));
}

static void scatter(void)
{
	const size_t pieces = 256;
	struct loop loop = open_loop();
	int fd = memfd_create("scattered", 0);
	char *at = map_anonymous(NULL, pieces * PAGE);
	uint32_t status = 0;

	CHECK(ftruncate(fd, 2 * pieces * PAGE) == 0);
	memset(map(NULL, 2 * pieces * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), 1, 2 * pieces * PAGE);
	for (size_t i = 0; i < pieces; i++)
		map(at + i * PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 2 * i * PAGE);
	for (int i = 0; i < 40; i++)
		status |= gpu_register(gpu_new_handle(), at, pieces * PAGE, true);
	STEP("%#x", status);
	try_region(&loop, at + PAGE, 16 * PAGE);
}

// The test takes a checkpoint after the first step.
static void save(void)
{
	uint32_t video = gpu_new_handle();

	CHECK_EQUAL(gpu_allocate(video, GPU_VIDEO, 2 * MIB) | gpu_allocate(gpu_new_handle(), GPU_SYSTEM, SMALL), 0);
	int fd = gpu_export_dmabuf(video, 2 * MIB);

	STEP("exported");
	struct loop loop = open_loop();

	STEP("%s", errno_name(ibv_reg_dmabuf_mr(loop.pd, 0, 2 * MIB, 0, fd, READ_WRITE) ? 0 : errno));
	close(fd);
	try_region(&loop, map_anonymous(NULL, PAGE), PAGE);
}

#define TRIAL(name) {#name, name}
static const struct {
	const char *name;
	void (*run)(void);
} trials[] = {
	TRIAL(dmabuf), TRIAL(dmabuf_mapping), TRIAL(share_with_card), TRIAL(bad_address), TRIAL(take_little), TRIAL(take_much),
	TRIAL(keep_duplicate), TRIAL(keep_in_uvm), TRIAL(keep_export), TRIAL(keep_in_object), TRIAL(keep_control_file),
	TRIAL(keep_mapping), TRIAL(managed), TRIAL(doorbell), TRIAL(file), TRIAL(scatter), TRIAL(save), {NULL},
};

int main(void)
{
	char line[256];

	setlinebuf(stdout);
	setbuf(stdin, NULL);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		const char *name = strtok(line, " \n");
		size_t i = 0;
		int status;

		argument = strtok(NULL, "\n");
		while (strcmp(MUST(trials[i].name), name) != 0)
			i++;
		if (fork() == 0) {
			gpu_open();
			trials[i].run();
			_exit(0);
		}
		CHECK(wait(&status) > 0);
		puts(status == 0 ? "= end" : "= failed");
	}
	return 0;
}
