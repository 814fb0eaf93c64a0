// Maps, changes and registers every kind of memory, as stdin says.
//
// A line holds commands, separated by ";", which start together on a thread each.
// The answer is "= " and a word for each: "ok", an errno's name, or a number.
#include "gpu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/shm.h>

#define HUGE_PAGE (2 * MIB)
#define MAX_THREADS 48
#define SAMPLE (16 * PAGE)
#define ANY_ACCESS (PROT_READ | PROT_WRITE)

struct command {
	char name[16], kind[16], answer[24];
	size_t slot, offset, length, region, writable;
};

static struct buffer {
	char *start;
	size_t length;
	int fd;
	bool attached;
} buffers[64];

static struct ibv_mr *regions[10000];
static struct loop loop;
static pid_t child;

// The directory of a kind of file is in the environment, under the kind's name.
static int new_file(const char *kind)
{
	char path[256];

	snprintf(path, sizeof(path), "%s/XXXXXX", MUST(getenv(kind)));
	int fd = mkstemp(path);

	CHECK(fd >= 0 && unlink(path) == 0);
	return fd;
}

static int attach(struct buffer *b, int flags)
{
	int id = shmget(IPC_PRIVATE, b->length, flags | 0600);

	if (id < 0)
		return -1;
	b->attached = true;
	CHECK((b->start = shmat(id, NULL, 0)) != MAP_FAILED);
	return shmctl(id, IPC_RMID, NULL);
}

static int map_buffer(struct command *c)
{
	struct buffer *b = &buffers[c->slot];
	int protection = ANY_ACCESS, flags = MAP_SHARED;

#define IS(name) (strcmp(c->kind, name) == 0)
	*b = (struct buffer){.length = c->length, .fd = -1};
	if (IS("sysv") || IS("huge_sysv"))
		return attach(b, IS("sysv") ? 0 : SHM_HUGETLB);
	if (IS("private") || IS("huge_private"))
		flags = MAP_PRIVATE | MAP_ANONYMOUS | (IS("private") ? 0 : MAP_HUGETLB);
	else if (IS("shared"))
		flags |= MAP_ANONYMOUS;
	else if (IS("erofs"))
		protection = PROT_READ, b->fd = open(MUST(getenv("erofs")), O_RDONLY);
	else if (IS("memfd") || IS("huge_memfd"))
		b->fd = memfd_create("buffer", IS("memfd") ? 0 : MFD_HUGETLB);
	else if (IS("private_disk") || IS("private_tmpfs"))
		flags = MAP_PRIVATE, b->fd = new_file(c->kind + strlen("private_"));
	else
		b->fd = new_file(c->kind);
	if (!(flags & MAP_ANONYMOUS) && (b->fd < 0 || (!IS("erofs") && ftruncate(b->fd, b->length) < 0)))
		return -1;
	b->start = mmap(NULL, b->length, protection, flags, b->fd, 0);
	return b->start == MAP_FAILED ? -1 : 0;
}

static char *at(const struct command *c)
{
	return buffers[c->slot].start + c->offset;
}

static int unmap(struct command *c)
{
	struct buffer *b = &buffers[c->slot];

	if (b->fd >= 0)
		close(b->fd);
	return b->attached ? shmdt(b->start) : munmap(b->start, b->length);
}

static int touch(struct command *c)
{
	for (size_t i = 0; i < c->length; i += PAGE)
		at(c)[i] = 1;
	return 0;
}

// Gives the file new pages.
static int truncate_file(struct command *c)
{
	return ftruncate(buffers[c->slot].fd, 0) < 0 ? -1 : ftruncate(buffers[c->slot].fd, buffers[c->slot].length);
}

static int discard(struct command *c)
{
	return madvise(at(c), c->length, MADV_DONTNEED);
}

// Fills the file so that no two neighbouring pages are allocated in a row.
static int fragment(struct command *c)
{
	static const char page[PAGE];

	for (size_t odd = 0; odd < 2; odd++)
		for (size_t i = odd * PAGE; i < c->length; i += 2 * PAGE)
			CHECK_EQUAL(pwrite(buffers[c->slot].fd, page, PAGE, i), PAGE);
	return 0;
}

static int register_range(struct command *c)
{
	regions[c->region] = ibv_reg_mr(loop.pd, at(c), c->length, c->writable ? READ_WRITE : IBV_ACCESS_REMOTE_READ);
	return regions[c->region] ? 0 : -1;
}

// Registers an on-demand region.
static int page_range(struct command *c)
{
	struct ibv_mr *mr = ibv_reg_mr(loop.pd, at(c), c->length, IBV_ACCESS_ON_DEMAND | (c->writable ? READ_WRITE : IBV_ACCESS_REMOTE_READ));

	regions[c->region] = mr;
	return mr ? 0 : -1;
}

// Has the card read a page of each huge page in an on-demand region, until it is refused one.
static int fault_range(struct command *c)
{
	static char page[PAGE];
	struct range part = range_of(regions[c->region]);
	struct ibv_mr *copy = ibv_reg_mr(loop.pd, page, 8, READ_WRITE);
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (!copy)
		return -1;
	for (size_t i = 0; i < c->length && status == IBV_WC_SUCCESS; i += HUGE_PAGE, part.address += HUGE_PAGE) {
		post(loop.initiator, IBV_WR_RDMA_READ, range_of(copy), part);
		status = next_completion(loop.cq);
	}
	if (status != IBV_WC_SUCCESS)
		reconnect(&loop);
	strcpy(c->answer, status == IBV_WC_SUCCESS ? "ok" : "refused");
	return ibv_dereg_mr(copy);
}

static int deregister(struct command *c)
{
	return (errno = ibv_dereg_mr(regions[c->region])) ? -1 : 0;
}

// What keeps the GPU's driver holding a piece of memory. Only one member but the length is set.
static struct hold {
	uint32_t handle;
	int export;
	uint64_t in_uvm;
	char *managed;
	size_t length;
} holds[10000];

static int gpu_result(uint32_t status)
{
	errno = status == GPU_NO_MEMORY ? ENOMEM : EPROTO;
	return status ? -1 : 0;
}

static struct hold *new_hold(const struct command *c)
{
	holds[c->region] = (struct hold){.handle = gpu_new_handle(), .length = c->length};
	return &holds[c->region];
}

static int gpu_pin(struct command *c)
{
	return gpu_result(gpu_register(new_hold(c)->handle, at(c), c->length, c->writable));
}

static int gpu_system(struct command *c)
{
	return gpu_result(gpu_allocate(new_hold(c)->handle, GPU_SYSTEM, c->length));
}

static int gpu_managed(struct command *c)
{
	holds[c->region] = (struct hold){.managed = gpu_map_managed(c->length), .length = c->length};
	return holds[c->region].managed == MAP_FAILED ? -1 : 0;
}

static int gpu_release(struct command *c)
{
	struct hold *h = &holds[c->region];

	if (h->handle)
		gpu_free(h->handle);
	if (h->in_uvm)
		return gpu_result(gpu_uvm(UVM_FREE, h->in_uvm, h->length, 0));
	return h->export ? close(h->export) : h->managed ? munmap(h->managed, h->length) : 0;
}

// Takes another kind of reference, which the slot chooses, and gives up the old one.
static int gpu_pass(struct command *c)
{
	struct hold *h = &holds[c->region], next = {.length = h->length};

	if (h->export) {
		next.handle = gpu_import(h->export);
	} else if (!h->handle) {
		return 0;
	} else if (c->slot % 3 == 0) {
		next.handle = gpu_duplicate(h->handle);
	} else if (c->slot % 3 == 1) {
		next.export = gpu_export(h->handle);
	} else {
		next.in_uvm = (c->region + 1) << 32;
		CHECK_EQUAL(gpu_uvm(UVM_CREATE, next.in_uvm, h->length, 0) | gpu_uvm(UVM_MAP, next.in_uvm, h->length, h->handle), 0);
	}
	CHECK_EQUAL(gpu_release(c), 0);
	*h = next;
	return 0;
}

// Registers a page of each huge page, and answers with how many were granted.
static int register_windows(struct command *c)
{
	size_t granted = 0;

	for (size_t i = 0; i < c->length; i += HUGE_PAGE)
		if (ibv_reg_mr(loop.pd, at(c) + i, PAGE, 0))
			granted++;
		else
			CHECK_EQUAL(errno, ENOMEM);
	sprintf(c->answer, "%zu", granted);
	return 0;
}

// Checks that the device and the CPU share the start and the end of a region.
static int check_region(struct command *c)
{
	for (int end = 0; end < 2; end++) {
		struct ibv_mr sample = *regions[c->region];

		sample.addr = (char *)sample.addr + end * (sample.length - SAMPLE);
		sample.length = SAMPLE;
		if (c->writable) {
			check_coherent(&loop, &sample);
			continue;
		}
		if (strcmp(c->kind, "erofs") != 0)
			fill(sample.addr, SAMPLE, end);
		struct ibv_mr *copy = new_region(loop.pd, SAMPLE);

		fill(copy->addr, SAMPLE, 2);
		post(loop.initiator, IBV_WR_RDMA_READ, range_of(copy), range_of(&sample));
		COMPLETE(loop.cq);
		CHECK(memcmp(copy->addr, sample.addr, SAMPLE) == 0);
		free_region(copy);
	}
	return 0;
}

static void *pester_for_ever(void *argument)
{
	while (register_range(argument) < 0)
		CHECK_EQUAL(errno, ENOMEM);
	FAIL("a range that cannot fit was registered");
}

// Keeps asking for a range in the background.
static int pester(struct command *c)
{
	pthread_t thread;

	return (errno = pthread_create(&thread, NULL, pester_for_ever, memcpy(MUST(malloc(sizeof(*c))), c, sizeof(*c)))) ? -1 : 0;
}

static int reap(struct command *c)
{
	CHECK(child <= 0 || (kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child));
	return child = 0;
}

// The child shares all pages until "reap", or until this process ends.
static int fork_child(struct command *c)
{
	CHECK(child <= 0);
	if ((child = fork()) == 0)
		for (prctl(PR_SET_PDEATHSIG, SIGKILL);;)
			pause();
	return child < 0 ? -1 : 0;
}

// Makes the Sentry's heap grow.
static int fill_pipes(struct command *c)
{
	static const char data[SAMPLE];

	for (int i = 0, ends[2]; i < 400; i++)
		CHECK(pipe(ends) == 0 && write(ends[1], data, sizeof(data)) > 0);
	return 0;
}

// Answers with the bytes that the sandbox is charged for.
static int charged(struct command *c)
{
	FILE *meminfo = MUST(fopen("/proc/meminfo", "r"));
	char line[256];

	for (size_t kib; fgets(line, sizeof(line), meminfo);)
		if (sscanf(line, "Unevictable: %zu", &kib) == 1)
			sprintf(c->answer, "%zu", kib * 1024);
	return fclose(meminfo);
}

static const struct {
	const char *name;
	int (*run)(struct command *);
} commands[] = {
	{"map", map_buffer}, {"unmap", unmap}, {"touch", touch}, {"truncate", truncate_file}, {"discard", discard},
	{"fragment", fragment}, {"register", register_range}, {"deregister", deregister}, {"windows", register_windows},
	{"check", check_region}, {"pester", pester}, {"fork", fork_child}, {"reap", reap}, {"pipes", fill_pipes},
	{"gpu_pin", gpu_pin}, {"gpu_system", gpu_system}, {"gpu_managed", gpu_managed}, {"gpu_pass", gpu_pass},
	{"gpu_release", gpu_release}, {"page", page_range}, {"fault", fault_range}, {"charged", charged}, {NULL},
};

static void run(struct command *c)
{
	size_t i = 0;

	while (strcmp(MUST(commands[i].name), c->name) != 0)
		i++;
	int error = commands[i].run(c) < 0 ? errno : 0;

	if (!c->answer[0])
		strcpy(c->answer, errno_name(error));
}

static struct command line_commands[MAX_THREADS];
static pthread_barrier_t start;

static void *run_on_thread(void *command)
{
	pthread_barrier_wait(&start);
	run(command);
	return NULL;
}

static void run_together(size_t count)
{
	pthread_t threads[MAX_THREADS];
	pthread_attr_t small;

	// The usual stack would get a huge page.
	CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 32 * PAGE));
	CHECK_EQUAL(pthread_barrier_init(&start, NULL, count), 0);
	for (size_t i = 1; i < count; i++)
		CHECK_EQUAL(pthread_create(&threads[i], &small, run_on_thread, &line_commands[i]), 0);
	run_on_thread(&line_commands[0]);
	for (size_t i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
}

int main(void)
{
	char line[8192];

	setlinebuf(stdout);
	loop = open_loop();
	if (access("/dev/nvidiactl", F_OK) == 0)
		gpu_open();
	while (fgets(line, sizeof(line), stdin)) {
		size_t count = 0;

		for (char *text = strtok(line, ";"); text; text = strtok(NULL, ";")) {
			CHECK(count < MAX_THREADS);
			struct command *c = &line_commands[count++];

			*c = (struct command){0};
			CHECK_EQUAL(sscanf(text, "%15s %15s %zu %zu %zu %zu %zu", c->name, c->kind, &c->slot, &c->offset,
					   &c->length, &c->region, &c->writable), 7);
		}
		run_together(count);
		printf("=");
		for (size_t i = 0; i < count; i++)
			printf(" %s", line_commands[i].answer);
		printf("\n");
	}
	return reap(NULL);
}
