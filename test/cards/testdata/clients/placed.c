// Opens a loop, and then registers memory under a policy. Each line is "HOW NODES fresh|touched private|shared MIB",
// where NODES is a mask. Each region stays.
#include "common.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>

static void bind_range(char *at, size_t length, unsigned long nodes)
{
	CHECK_EQUAL(syscall(SYS_mbind, at, length, MPOL_BIND, &nodes, 64, 0), 0);
}

int main(void)
{
	struct loop loop = open_loop();
	char how[16], state[16], sharing[16];
	unsigned long nodes;
	size_t length;

	for (puts("= ok"); fflush(stdout), scanf("%15s %lu %15s %15s %zu", how, &nodes, state, sharing, &length) == 5;) {
		int mode = !strcmp(how, "bind") ? MPOL_BIND : !strcmp(how, "prefer") ? MPOL_PREFERRED : !strcmp(how, "interleave") ? MPOL_INTERLEAVE : MPOL_DEFAULT;
		char *at = map(NULL, length *= MIB, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (*sharing == 's' ? MAP_SHARED : MAP_PRIVATE), -1, 0);

		CHECK_EQUAL(syscall(SYS_set_mempolicy, mode, mode ? &nodes : NULL, 64), 0);
		if (!strcmp(how, "mbind"))
			bind_range(at, length, nodes);
		if (!strcmp(how, "halves"))
			bind_range(at, length / 2, 1), bind_range(at + length / 2, length / 2, 2);
		if (*state == 't')
			fill(at, length, 7);
		struct ibv_mr *mr = ibv_reg_mr(loop.pd, at, length, READ_WRITE);

		printf("= %s\n", mr ? "ok" : errno_name(errno));
		if (!mr)
			munmap(at, length);
		else if (*state == 't')
			CHECK_PATTERN(at, length, 7);
	}
	return 0;
}
