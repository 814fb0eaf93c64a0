#pragma once
#include "common.h"

#include <sys/socket.h>

void add_case(const char *name, void (*run)(struct loop *));

// Defines a case. It runs in a process of its own, with a connected loop.
#define CASE(group, name) \
	static void group##_##name(struct loop *loop); \
	__attribute__((constructor)) static void add_##group##_##name(void) \
	{ \
		add_case(#group "/" #name, group##_##name); \
	} \
	static void group##_##name(struct loop *loop)

// Checks that a new region carries bytes both ways.
static inline void check_working(const struct loop *loop)
{
	struct ibv_mr *mr = new_region(loop->pd, 3 * PAGE);

	check_coherent(loop, mr);
	free_region(mr);
}

// One end of a fork: pid is 0 in the child, and the socket leads to the other.
struct relative {
	pid_t pid;
	int socket;
};

static inline struct relative split(void)
{
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
	pid_t pid = fork();

	CHECK(pid >= 0);
	close(ends[pid == 0]);
	return (struct relative){pid, ends[pid != 0]};
}

#define TELL(relative, value) CHECK(write((relative).socket, &(value), sizeof(value)) == sizeof(value))
#define HEAR(relative, value) CHECK(read((relative).socket, &(value), sizeof(value)) == sizeof(value))

// Returns once both ends have called it.
static inline void meet(struct relative other)
{
	char token = 0;

	TELL(other, token);
	HEAR(other, token);
}

static inline void join(struct relative child)
{
	int status;

	CHECK(waitpid(child.pid, &status, 0) == child.pid);
	CHECK_EQUAL(status, 0);
}
