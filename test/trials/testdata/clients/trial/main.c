// Takes part in the trials. Each line of stdin is a command and up to three
// numbers, and is answered with a line "= ANSWER". A failed check ends the program.
#include "trial.h"

#include <sys/resource.h>

static struct {
	const char *name;
	void (*run)(const long *);
} commands[64];
static size_t command_count;
static struct relative doomed;

void add_command(const char *name, void (*run)(const long *))
{
	CHECK(command_count < sizeof(commands) / sizeof(commands[0]));
	commands[command_count].name = name;
	commands[command_count++].run = run;
}

void in_child(void (*run)(struct loop *, long), long argument)
{
	struct relative other = split();

	if (other.pid == 0) {
		struct loop loop = open_loop();

		run(&loop, argument);
		_exit(0);
	}
	join(other);
	close(other.socket);
}

struct relative start_doomed(void)
{
	return doomed = split();
}

COMMAND(kill)
{
	int status;

	CHECK(doomed.pid > 0 && kill(doomed.pid, SIGKILL) == 0);
	CHECK(waitpid(doomed.pid, &status, 0) == doomed.pid);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	close(doomed.socket);
	doomed.pid = 0;
	ANSWER("ok");
}

static void transfer(struct loop *loop, long unused)
{
	check_working(loop);
}

COMMAND(transfer)
{
	in_child(transfer, 0);
	ANSWER("ok");
}

// Answers with the bytes on the Sentry's heap.
COMMAND(heap)
{
	FILE *meminfo = MUST(fopen("/proc/sentry-meminfo", "r"));
	long kib;

	CHECK(fscanf(meminfo, "Alloc: %ld kB", &kib) == 1);
	fclose(meminfo);
	ANSWER("%ld", kib * 1024);
}

int main(void)
{
	struct rlimit files;
	char line[128], name[32];

	setlinebuf(stdout);
	CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
	files.rlim_cur = files.rlim_max;
	CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
	// Loads the providers once for all children.
	ibv_free_device_list(MUST(ibv_get_device_list(NULL)));
	ANSWER("ready");
	while (fgets(line, sizeof(line), stdin)) {
		long arg[3] = {0};
		size_t i = 0;

		CHECK(sscanf(line, "%31s %ld %ld %ld", name, &arg[0], &arg[1], &arg[2]) >= 1);
		while (strcmp(MUST(commands[i].name), name) != 0)
			i++;
		commands[i].run(arg);
	}
	return 0;
}
