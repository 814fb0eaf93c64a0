// Each hoard takes one resource until it is refused, and answers with how much it
// got and the errno. It keeps all of that until the command "kill".
#include "trial.h"

#include <limits.h>
#include <rdma/rdma_cma.h>
#include <sys/uio.h>

static void start_hoard(long (*hoard)(long), long argument)
{
	struct relative other = start_doomed();

	if (other.pid == 0) {
		long count = hoard(argument);

		ANSWER("%ld %s", count, errno_name(errno));
	}
	meet(other);
	if (other.pid == 0)
		pause();
}

#define HOARD(name) \
	static long hoard_##name(long argument); \
	COMMAND(name) \
	{ \
		start_hoard(hoard_##name, arg[0]); \
	} \
	static long hoard_##name(long argument)

static long open_until_refused(const char *path)
{
	long count = 0;

	while (open(path, O_RDWR) >= 0)
		count++;
	return count;
}

HOARD(contexts)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/dev/infiniband/%s", MUST(open_device())->device->dev_name);
	return 1 + open_until_refused(path);
}

HOARD(cm_channels)
{
	return open_until_refused("/dev/infiniband/rdma_cm");
}

HOARD(cm_ids)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_id *id;
	long count = 0;

	while (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0)
		count++;
	return count;
}

// Each buffer of a writev is a command, which spares most of the system calls.
static long repeat_until_refused(int fd, void *request, size_t size)
{
	struct iovec copies[IOV_MAX];
	long count = 0;

	for (int i = 0; i < IOV_MAX; i++)
		copies[i] = (struct iovec){request, size};
	for (ssize_t written; (written = writev(fd, copies, IOV_MAX)) > 0;)
		count += written / size;
	return count;
}

HOARD(event_fds)
{
	struct ib_uverbs_create_comp_channel_resp response;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_create_comp_channel body;
	} request = {WRITE_HEADER(CREATE_COMP_CHANNEL, request, response), {(uintptr_t)&response}};

	// The context brings a file for asynchronous events.
	return 1 + repeat_until_refused(MUST(open_device())->cmd_fd, &request, sizeof(request));
}

HOARD(objects)
{
	struct ib_uverbs_alloc_pd_resp response;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_alloc_pd body;
	} request = {WRITE_HEADER(ALLOC_PD, request, response), {(uintptr_t)&response}};

	return repeat_until_refused(MUST(open_device())->cmd_fd, &request, sizeof(request));
}

// Takes the number of entries in each queue.
HOARD(queues)
{
	struct ibv_context *context = MUST(open_device());
	long count = 0;

	while (ibv_create_cq(context, argument, NULL, NULL, 0))
		count++;
	return count;
}

// Takes a number of pieces, and registers a buffer of that many again and again.
HOARD(scattered)
{
	struct ibv_pd *pd = open_pd();
	char *buffer = map_anonymous(NULL, argument * PAGE);
	int page = memfd_create("page", 0);
	long count = 0;

	CHECK(ftruncate(page, PAGE) == 0);
	for (long i = 0; i < argument; i++)
		map(buffer + i * PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, page, 0);
	while (ibv_reg_mr(pd, buffer, argument * PAGE, READ_WRITE))
		count++;
	return count;
}

// Takes a number of requests, each of which the proxy must refuse and may log.
HOARD(refusals)
{
	struct ibv_pd *pd = open_pd();
	char *buffer = map_anonymous(NULL, PAGE);

	for (long i = 0; i < argument / 2; i++) {
		CHECK_ERRNO(!ibv_reg_mr(pd, (void *)PAGE, PAGE + i, READ_WRITE), EFAULT);
		CHECK_ERRNO(!ibv_reg_mr(pd, buffer, PAGE, READ_WRITE | IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	}
	return argument;
}
