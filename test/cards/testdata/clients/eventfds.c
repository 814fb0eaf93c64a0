// Subscribes a new eventfd after another to a DEVX event, and prints how many were
// accepted and why the next was not. After closing them, one more must be accepted.
// Libraries: -lmlx5
#include "common.h"

#include <infiniband/mlx5dv.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#define PORT_CHANGE_EVENT 0x9
#define MOST 2000

int main(void)
{
	struct ibv_context *context = MUST(open_device());
	struct mlx5dv_devx_event_channel *channel = MUST(mlx5dv_devx_create_event_channel(context, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA));
	int fds[MOST], count = 0, error = 0;

	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2 * MOST, 2 * MOST}) == 0);
	while (!error && count < MOST) {
		CHECK((fds[count] = eventfd(0, 0)) >= 0);
		error = mlx5dv_devx_subscribe_devx_event_fd(channel, fds[count++], NULL, PORT_CHANGE_EVENT);
	}
	printf("%d, then %s\n", count - 1, errno_name(error));
	while (count)
		close(fds[--count]);
	CHECK_EQUAL(mlx5dv_devx_subscribe_devx_event_fd(channel, eventfd(0, 0), NULL, PORT_CHANGE_EVENT), 0);
	return 0;
}
