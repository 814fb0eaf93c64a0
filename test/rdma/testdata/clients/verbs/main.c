// Usage: verbs [-l] [-w] PREFIX...
//
// Runs the cases whose names begin with a PREFIX. Each prints what went wrong,
// and then "ok NAME" or "failed NAME". -l only lists them. -w makes libibverbs
// use write(2) alone, as one built without ioctl support does.
#include "cases.h"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

static struct {
	const char *name;
	void (*run)(struct loop *);
} cases[100];
static size_t case_count;
static bool write_only;

void add_case(const char *name, void (*run)(struct loop *))
{
	CHECK(case_count < sizeof(cases) / sizeof(cases[0]));
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

// Takes the place of libc's ioctl, for libibverbs too.
int ioctl(int fd, unsigned long request, ...)
{
	va_list args;

	va_start(args, request);
	void *argument = va_arg(args, void *);

	va_end(args);
	if (write_only && request == RDMA_VERBS_IOCTL) {
		errno = ENOTTY;
		return -1;
	}
	return syscall(SYS_ioctl, fd, request, argument);
}

static bool passes(void (*run)(struct loop *))
{
	pid_t pid = fork();
	int status;

	CHECK(pid >= 0);
	if (pid == 0) {
		alarm(PATIENCE_SECONDS);
		struct loop loop = open_loop();

		run(&loop);
		_exit(0);
	}
	CHECK(waitpid(pid, &status, 0) == pid);
	if (WIFSIGNALED(status))
		printf("killed by SIG%s\n", sigabbrev_np(WTERMSIG(status)));
	return status == 0;
}

int main(int argc, char **argv)
{
	bool list = false;
	int option, failures = 0;

	setlinebuf(stdout);
	while ((option = getopt(argc, argv, "lw")) != -1) {
		CHECK(option != '?');
		list |= option == 'l';
		write_only |= option == 'w';
	}
	// Loads the providers once for all cases.
	if (!list)
		ibv_free_device_list(MUST(ibv_get_device_list(NULL)));
	for (int arg = optind; arg < argc; arg++) {
		for (size_t i = 0; i < case_count; i++) {
			if (strncmp(cases[i].name, argv[arg], strlen(argv[arg])) != 0)
				continue;
			if (list) {
				puts(cases[i].name);
			} else if (passes(cases[i].run)) {
				printf("ok %s\n", cases[i].name);
			} else {
				printf("failed %s\n", cases[i].name);
				failures++;
			}
		}
	}
	return failures != 0;
}
