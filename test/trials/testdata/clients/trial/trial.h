#pragma once
#include "../../../../rdma/testdata/clients/verbs/cases.h"

#include <pthread.h>
#include <stdatomic.h>

void add_command(const char *name, void (*run)(const long *));

// Defines a command, which gets the numbers on its line and prints one answer.
#define COMMAND(name) \
	static void name##_command(const long *arg); \
	__attribute__((constructor)) static void add_##name(void) \
	{ \
		add_command(#name, name##_command); \
	} \
	static void name##_command(const long *arg)

#define ANSWER(format, ...) printf("= " format "\n", ##__VA_ARGS__)

// Runs a function in a process of its own, with a connected loop. It must succeed.
void in_child(void (*run)(struct loop *, long), long argument);

// Starts the process that the command "kill" ends.
struct relative start_doomed(void);

static inline pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	CHECK_EQUAL(pthread_create(&thread, NULL, run, argument), 0);
	return thread;
}

static inline void join_thread(pthread_t thread)
{
	CHECK_EQUAL(pthread_join(thread, NULL), 0);
}

static inline struct ibv_pd *open_pd(void)
{
	return MUST(ibv_alloc_pd(MUST(open_device())));
}

// The header of a write(2) command whose request ends its struct.
#define WRITE_HEADER(op, request, response) \
	(struct ib_uverbs_cmd_hdr){IB_USER_VERBS_CMD_##op, sizeof(request) / 4, sizeof(response) / 4}
