/* Helpers for the rdma_cm test clients. A failed check ends the program. */
#ifndef CM_CHECK_H
#define CM_CHECK_H

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATIENCE_MS = 120000 };

#define CHECK(condition)                                                                    \
	do {                                                                                \
		if (!(condition)) {                                                         \
			printf("%s:%d: %s: %m\n", __FILE_NAME__, __LINE__, #condition);     \
			exit(1);                                                            \
		}                                                                           \
	} while (0)

#define FAILS(call, want) CHECK((call) == -1 && errno == (want))

static inline struct sockaddr_in inet_address(const char *text, int port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	CHECK(inet_pton(AF_INET, text, &address.sin_addr) == 1);
	return address;
}

#define RUN(check) (check(), puts("ok " #check))

#endif
