// Answers each line with a word for each device that the arguments name: "kept" if the context
// that it had still works, "new" if it has opened one now, and otherwise "out".
#include "common.h"

static bool works(struct ibv_context *context)
{
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;

	return pd && ibv_dealloc_pd(pd) == 0;
}

// After a failed open, libibverbs waits five seconds for udev.
static bool node_opens(const struct ibv_device *device)
{
	char path[128];

	snprintf(path, sizeof(path), "/dev/infiniband/%s", device->dev_name);
	int fd = open(path, O_RDWR);

	return fd >= 0 && close(fd) == 0;
}

static struct ibv_context *open_by_name(const char *name)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = NULL;

	for (int i = 0; devices[i]; i++)
		if (strcmp(ibv_get_device_name(devices[i]), name) == 0 && node_opens(devices[i]))
			context = ibv_open_device(devices[i]);
	ibv_free_device_list(devices);
	return context;
}

int main(int argc, char **argv)
{
	struct ibv_context **contexts = MUST(calloc(argc, sizeof(*contexts)));
	struct ibv_port_attr port;

	setlinebuf(stdout);
	for (char line[8]; fgets(line, sizeof(line), stdin); puts("")) {
		printf("=");
		for (int i = 1; i < argc; i++) {
			if (works(contexts[i])) {
				printf(" kept");
				continue;
			}
			if (contexts[i])
				ibv_close_device(contexts[i]);
			contexts[i] = open_by_name(argv[i]);
			CHECK(!contexts[i] || (works(contexts[i]) && ibv_query_port(contexts[i], 1, &port) == 0));
			printf(contexts[i] ? " new" : " out");
		}
	}
	return 0;
}
