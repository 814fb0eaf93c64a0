// Runs one case on on-demand regions: paged CASE [COUNT].
#include "common.h"

#include <pthread.h>
#include <sys/shm.h>

#define ON_DEMAND (READ_WRITE | IBV_ACCESS_ON_DEMAND)
#define IN_FLIGHT 2
// Soft-RoCE of Linux 7.3.8 puts each packet at the start of its page.
#define PACKET 4096
#define GIB ((size_t)1 << 30)
#define READ_AND_WRITE (PROT_READ | PROT_WRITE)

static struct loop loop;
static struct ibv_mr *own;
static long count;

static char *reserve(size_t length, int prot)
{
	return map(NULL, length, prot, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static struct ibv_mr *page(void *at, size_t length)
{
	return MUST(ibv_reg_mr(loop.pd, at, length, ON_DEMAND));
}

static struct range part(const struct ibv_mr *mr, const void *at, uint32_t length)
{
	return (struct range){(uintptr_t)at, length, mr->lkey, mr->rkey};
}

static bool reaches(enum ibv_wr_opcode opcode, const struct ibv_mr *mr, const void *at)
{
	post(loop.initiator, opcode, part(own, own->addr, PACKET), part(mr, at, PACKET));
	if (next_completion(loop.cq) == IBV_WC_SUCCESS)
		return true;
	reconnect(&loop);
	return false;
}

// Checks that the card and the program have the same page at an address.
static void shares(const struct ibv_mr *mr, char *at)
{
	static unsigned seed;

	fill(own->addr, PACKET, ++seed);
	CHECK(reaches(IBV_WR_RDMA_WRITE, mr, at));
	CHECK_PATTERN(at, PACKET, seed);
	fill(at, PACKET, ++seed);
	CHECK(reaches(IBV_WR_RDMA_READ, mr, at));
	CHECK_PATTERN(own->addr, PACKET, seed);
}

static bool is_hole(const struct ibv_mr *mr, const char *at)
{
	return !reaches(IBV_WR_RDMA_READ, mr, at) && !reaches(IBV_WR_RDMA_WRITE, mr, at);
}

static int new_file(size_t length)
{
	int fd = memfd_create("pages", 0);

	CHECK_EQUAL(ftruncate(fd, length), 0);
	return fd;
}

static void follow_changes(const struct ibv_mr *mr, char *at)
{
	char *far = at + 5 * MIB;
	int file = new_file(2 * PAGE), segment = shmget(IPC_PRIVATE, PAGE, 0600), status;

	CHECK(is_hole(mr, at));
	shares(mr, map_anonymous(at, 2 * PAGE));
	shares(mr, map_anonymous(at, PAGE));
	shares(mr, at + PAGE);

	CHECK_EQUAL(madvise(at, PAGE, MADV_DONTNEED), 0);
	shares(mr, at);

	CHECK_EQUAL(mprotect(at, PAGE, PROT_READ), 0);
	CHECK(!reaches(IBV_WR_RDMA_WRITE, mr, at));
	CHECK_EQUAL(mprotect(at, PAGE, READ_AND_WRITE), 0);
	shares(mr, at);

	CHECK(mremap(at, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, far) == far);
	CHECK(is_hole(mr, at));
	shares(mr, far);

	// A child keeps the bytes that it was born with.
	fill(far, PAGE, 77);
	if (fork() == 0) {
		raise(SIGSTOP);
		_exit(matching_bytes(far, PAGE, 77) != PAGE);
	}
	pid_t child = waitpid(-1, &status, WUNTRACED);

	shares(mr, far);
	CHECK(kill(child, SIGCONT) == 0 && wait(&status) == child && status == 0);

	// Another process cuts the file short.
	shares(mr, map(at, 2 * PAGE, READ_AND_WRITE, MAP_SHARED, file, 0) + PAGE);
	if (fork() == 0)
		_exit(ftruncate(file, PAGE));
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(is_hole(mr, at + PAGE));
	shares(mr, at);

	CHECK(munmap(far, PAGE) == 0 && shmat(segment, far, 0) == far && shmctl(segment, IPC_RMID, NULL) == 0);
	shares(mr, far);
	CHECK_EQUAL(shmdt(far), 0);
	CHECK(is_hole(mr, far));

	CHECK_EQUAL(munmap(at, PAGE), 0);
	CHECK(is_hole(mr, at));
}

static void follow(void)
{
	char *at = reserve(8 * MIB, PROT_NONE);
	struct ibv_mr *mr = page(at, 8 * MIB);

	follow_changes(mr, at);
	// It may name pages that the card has to get.
	struct ibv_sge advised = {(uintptr_t)map_anonymous(at, MIB), MIB, mr->lkey};
	int error = ibv_advise_mr(loop.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &advised, 1);

	// Debian's provider for Soft-RoCE lacks the verb.
	CHECK_EQUAL(error, strncmp(loop.context->device->name, "rxe", 3) ? 0 : EOPNOTSUPP);
	CHECK_EQUAL(ibv_advise_mr(loop.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, IBV_ADVISE_MR_FLAG_FLUSH, &advised, 1), error);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
}

static _Atomic long written;

// Keeps writes in flight, to each page of a region in turn.
static void *write_for_ever(void *region)
{
	struct ibv_mr *mr = region;

	for (long i = 0;; i++) {
		post(loop.initiator, IBV_WR_RDMA_WRITE, part(own, own->addr, PAGE / 2), part(mr, mr->addr + i * PAGE % mr->length + PAGE / 2, PAGE / 2));
		if (i >= IN_FLIGHT - 1) {
			COMPLETE(loop.cq);
			written++;
		}
		usleep(500);
	}
}

// Swaps two sets of pages under those. The emulated card reports any touch of a marked page.
static void remap(void)
{
	enum { SET = 2 * PAGE };
	int file = new_file(2 * SET);
	char *both = map(NULL, 2 * SET, READ_AND_WRITE, MAP_SHARED, file, 0), *at = map(NULL, SET, READ_AND_WRITE, MAP_SHARED, file, 0);
	pthread_t writer;
	long stale = 0;

	memset(own->addr, 'x', PAGE);
	CHECK_EQUAL(pthread_create(&writer, NULL, write_for_ever, page(at, SET)), 0);
	for (long i = 0; i < count; i++) {
		char *old = both + i % 2 * SET, *new = both + (i + 1) % 2 * SET;

		memset(new, 0, SET);
		map(at, SET, READ_AND_WRITE, MAP_SHARED, file, new - both);
		memset(old, 0, SET);
		for (size_t offset = 0; offset < SET; offset += PAGE)
			strcpy(old + offset, "not for the card");
		for (long enough = written + 2 * IN_FLIGHT; written < enough;)
			usleep(1000);
		stale += memchr(old, 'x', SET) != NULL;
		CHECK(stale || memchr(new, 'x', SET));
	}
	printf("%ld remaps under %ld writes, %ld stale\n", count, written, stale);
	CHECK_EQUAL(stale, 0);
	_exit(0);
}

// Has the card touch memory until it is refused, and then shows that all still works.
static void exhaust(const struct ibv_mr *mr, char *at)
{
	size_t touched = 0;

	shares(mr, at + (mr->length > 4 * GIB ? 4 * GIB : mr->length - PAGE));
	while (reaches(IBV_WR_RDMA_WRITE, mr, at + touched))
		touched += 2 * MIB;
	printf("refused after %zu MiB\n", touched / MIB);
	shares(mr, at);
	CHECK_EQUAL(munmap(at, 4 * MIB), 0);
	usleep(500000);
	shares(mr, at + touched);
}

static void large(void)
{
	char *at = reserve(count * GIB, READ_AND_WRITE);

	exhaust(page(at, count * GIB), at);
}

static void implicit(void)
{
	// The host makes tables for each aligned 16 GiB that the card touches.
	char *at = (char *)((uintptr_t)(reserve(1024 * GIB, READ_AND_WRITE) + 16 * GIB) & -(16 * GIB));
	struct ibv_mr *mr = page(NULL, SIZE_MAX);

	follow_changes(mr, map(at + 8 * GIB, 8 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	// These are the shadow's own code and list.
	for (uintptr_t address = 128 << 10; address < 144 << 10; address += PAGE)
		CHECK(is_hole(mr, (char *)address));
	exhaust(mr, at);
}

// Touches a new window each time, for which the host makes tables before anyone can refuse.
static void windows(void)
{
	struct ibv_mr *mr = page(NULL, SIZE_MAX);

	for (long i = 1; i <= count; i++)
		CHECK(!reaches(IBV_WR_RDMA_READ, mr, (char *)(i * 16 * GIB)));
	puts("touched");
	pause();
}

static void offers(void)
{
	struct ibv_device_attr_ex attr;

	CHECK_EQUAL(ibv_query_device_ex(loop.context, NULL, &attr), 0);
	printf("caps %lu, implicit %s, too much %s, ", attr.odp_caps.general_caps, errno_name(ibv_reg_mr(loop.pd, NULL, SIZE_MAX, ON_DEMAND) ? 0 : errno),
	       errno_name(ibv_reg_mr(loop.pd, reserve(1024 * GIB, PROT_NONE), 1024 * GIB, ON_DEMAND) ? 0 : errno));
	printf("change %s\n", errno_name(ibv_rereg_mr(page(own->addr, PAGE), IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, READ_WRITE) ? errno : 0));
}

// Keeps the card faulting, until the program is told to exec.
static void churn(void)
{
	char *at = reserve(4 * MIB, READ_AND_WRITE);
	struct ibv_mr *mr = page(at, 4 * MIB);

	shares(mr, at);
	puts("churning");
	fcntl(0, F_SETFL, O_NONBLOCK);
	for (char c; read(0, &c, 1) != 1;) {
		map(at, 4 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		post(loop.initiator, IBV_WR_RDMA_WRITE, range_of(own), part(mr, map_anonymous(at, 4 * MIB) + 2 * MIB, PAGE));
		if (next_completion(loop.cq) != IBV_WC_SUCCESS)
			pause();
	}
	execlp("sleep", "sleep", "infinity", NULL);
}

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

// Faults after some seconds, with no system call, so that the Sentry may be stopped meanwhile.
static void unattended(void)
{
	char *at = reserve(8 * MIB, READ_AND_WRITE);
	struct ibv_mr *mr = page(at, 8 * MIB);
	struct ibv_wc wc;
	double start = 0;

	for (int round = 0; round < 2; round++) {
		if (round)
			puts("ready");
		for (start = now(); now() < start + round * count;)
			;
		post(loop.initiator, IBV_WR_RDMA_WRITE, range_of(own), part(mr, at + round * 4 * MIB, PAGE));
		while (ibv_poll_cq(loop.cq, 1, &wc) == 0)
			;
	}
	printf("%s after %.0f s\n", ibv_wc_status_str(wc.status), now() - start - count);
}

static void crowd(void)
{
	for (long born = 0; born < count; born++) {
		if (!ibv_reg_mr(loop.pd, own->addr, PAGE, ON_DEMAND)) {
			printf("%s after %ld\n", errno_name(errno), born);
			break;
		}
		if (fork() != 0) {
			wait(NULL);
			break;
		}
	}
}

// Prints the time of a map and an unmap outside any region, for each line read.
static void maps(void)
{
	ibv_reg_mr(loop.pd, own->addr, PAGE, ON_DEMAND);
	while (getchar() != EOF) {
		double start = now();

		for (long i = 0; i < count; i++)
			munmap(reserve(16 * PAGE, READ_AND_WRITE), 16 * PAGE);
		printf("= %f\n", (now() - start) / count * 1e9);
	}
}

int main(int argc, char **argv)
{
#define CASE(name) {#name, name}
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {CASE(follow), CASE(remap), CASE(large), CASE(implicit), CASE(windows), CASE(offers), CASE(churn), CASE(unattended), CASE(crowd), CASE(maps)};

	setlinebuf(stdout);
	loop = open_loop();
	own = new_region(loop.pd, PAGE);
	count = argc > 2 ? atol(argv[2]) : 0;
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
		if (!strcmp(argv[1], cases[i].name))
			return cases[i].run(), 0;
	FAIL("no case %s", argv[1]);
}
