// Checks that CPU clocks and timers work for a thread that never enters the kernel.
#include "common.h"
#include <sys/time.h>

static volatile sig_atomic_t fired;

static void note_signal(int signal) { fired = signal; }

static long long milliseconds(clockid_t clock)
{
	struct timespec now;
	CHECK(clock_gettime(clock, &now) == 0);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void spin_until(int timer, int signal_number, int ms)
{
	fired = 0;
	CHECK(signal(signal_number, note_signal) != SIG_ERR);
	CHECK(setitimer(timer, &(struct itimerval){.it_value = {ms / 1000, ms % 1000 * 1000}}, NULL) == 0);
	while (fired != signal_number)
		;
}

int main(void)
{
	long long began = milliseconds(CLOCK_MONOTONIC);
	long long thread = milliseconds(CLOCK_THREAD_CPUTIME_ID), process = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
	spin_until(ITIMER_REAL, SIGALRM, 1500);
	thread = milliseconds(CLOCK_THREAD_CPUTIME_ID) - thread;
	process = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - process;
	printf("%lld %lld %lld\n", milliseconds(CLOCK_MONOTONIC) - began, thread, process);

	spin_until(ITIMER_VIRTUAL, SIGVTALRM, 300);
	spin_until(ITIMER_PROF, SIGPROF, 300);
	return 0;
}
