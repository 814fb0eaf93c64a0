// Maps and registers memory as stdin says, for the tests of limits.
//
// Each line is a command and a number, and is answered with "= ok", or with "= "
// and the name of an errno. Commands act on the buffer that was mapped last.
#include "common.h"

#include <pthread.h>

static struct ibv_context *context;
static struct ibv_pd *pd;
static char *buffer;
static size_t length;
static struct ibv_mr *regions[4096];
static size_t region_count;

static int map_memory(size_t size)
{
	char *area = map(NULL, size + 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	// Aligned, so that huge pages hold nothing but the buffer.
	buffer = map_anonymous(area + -(uintptr_t)area % (2 * MIB), length = size);
	return 0;
}

// Maps $PIN_FILE privately.
static int map_file(size_t size)
{
	int fd = open(MUST(getenv("PIN_FILE")), O_RDONLY);

	buffer = map(NULL, length = size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	return close(fd);
}

static int unmap(size_t unused)
{
	return munmap(buffer, length);
}

static int touch(size_t unused)
{
	for (size_t i = 0; i < length; i += PAGE)
		buffer[i] = 1;
	return 0;
}

// Registers the first size bytes, or with 0 the whole buffer.
static int register_buffer(size_t size)
{
	CHECK(region_count < sizeof(regions) / sizeof(regions[0]));
	regions[region_count] = ibv_reg_mr(pd, buffer, size ? size : length, READ_WRITE);
	if (!regions[region_count])
		return -1;
	region_count++;
	return 0;
}

// Registers and unmaps buffers of this size until one is refused. A leak of 4 GiB
// means that nothing will stop it.
static int leak(size_t size)
{
	for (size_t leaked = 0; leaked < 4096 * MIB; leaked += size)
		if (map_memory(size) < 0 || register_buffer(0) < 0 || unmap(0) < 0)
			return -1;
	return 0;
}

static int deregister_all(size_t unused)
{
	while (region_count)
		CHECK_EQUAL(ibv_dereg_mr(regions[--region_count]), 0);
	return 0;
}

// Starts a child that shares all pages, and lives as long as this process.
static int fork_child(size_t unused)
{
	int lifeline[2];
	char byte;

	CHECK(pipe(lifeline) == 0);
	pid_t pid = fork();

	if (pid == 0) {
		close(lifeline[1]);
		_exit(read(lifeline[0], &byte, 1));
	}
	return pid < 0 ? -1 : 0;
}

// Has a child register a buffer of its own, and exit.
static int register_in_child(size_t size)
{
	pid_t pid = fork();
	int status;

	if (pid == 0)
		_exit(map_memory(size) < 0 || register_buffer(0) < 0 ? errno : 0);
	CHECK(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
	return (errno = WEXITSTATUS(status)) ? -1 : 0;
}

static int check_pinned(size_t want)
{
	static long at_start = -1;

	// On hardware, an open context holds pins of its own.
	if (at_start < 0)
		at_start = pinned_bytes();
	CHECK_EQUAL(pinned_bytes() - at_start, want);
	return 0;
}

// Checks that a new region carries bytes both ways.
static int transfer(size_t unused)
{
	struct loop loop = {.context = context, .pd = pd};
	struct ibv_mr *mr = new_region(pd, 3 * PAGE);

	loop.cq = MUST(ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	connect_loop(&loop, NULL);
	check_coherent(&loop, mr);
	free_region(mr);
	CHECK(!ibv_destroy_qp(loop.initiator) && !ibv_destroy_qp(loop.target) && !ibv_destroy_cq(loop.cq));
	return 0;
}

// Creates a queue pair with a send queue of this depth.
static int create_deep_queue(size_t depth)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {depth, 1, 1, 1}};

	return ibv_create_qp(pd, &init) ? 0 : -1;
}

static int open_context(size_t unused)
{
	return open_device() ? 0 : -1;
}

// Registers and deregisters ranges of the buffer that overlap other threads'.
static void *churn_thread(void *argument)
{
	unsigned seed = (uintptr_t)argument;
	struct ibv_mr *held[4] = {0};

	for (int i = 0; i < 100 + 4; i++) {
		size_t start = rand_r(&seed) % length, size = 1 + rand_r(&seed) % (length - start);

		if (held[i % 4])
			CHECK_EQUAL(ibv_dereg_mr(held[i % 4]), 0);
		held[i % 4] = i < 100 ? MUST(ibv_reg_mr(pd, buffer + start, size, i % 3 ? READ_WRITE : 0)) : NULL;
	}
	return NULL;
}

static int churn(size_t thread_count)
{
	pthread_t threads[thread_count];

	for (size_t i = 0; i < thread_count; i++)
		CHECK_EQUAL(pthread_create(&threads[i], NULL, churn_thread, (void *)i), 0);
	for (size_t i = 0; i < thread_count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}

static const struct {
	const char *name;
	int (*run)(size_t);
} commands[] = {
	{"map", map_memory}, {"map-file", map_file}, {"unmap", unmap}, {"touch", touch},
	{"register", register_buffer}, {"deregister", deregister_all}, {"register-in-child", register_in_child},
	{"fork", fork_child}, {"vmpin", check_pinned}, {"transfer", transfer}, {"open", open_context},
	{"churn", churn}, {"leak", leak}, {"queue", create_deep_queue}, {NULL},
};

int main(void)
{
	char line[64], name[32];

	setlinebuf(stdout);
	context = MUST(open_device());
	pd = MUST(ibv_alloc_pd(context));
	check_pinned(0);
	while (fgets(line, sizeof(line), stdin)) {
		size_t number = 0, i = 0;

		CHECK(sscanf(line, "%31s %zu", name, &number) >= 1);
		while (strcmp(MUST(commands[i].name), name) != 0)
			i++;
		printf("= %s\n", errno_name(commands[i].run(number) < 0 ? errno : 0));
	}
	return 0;
}
