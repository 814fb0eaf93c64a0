// How a client meets the other end of a connection: through the test, by stdout and stdin.
#pragma once
#include "common.h"

#define PEER_LENGTH (256 * 1024 + 123)

struct endpoint {
	struct address address;
	struct range buffer;
};

static inline struct endpoint exchange(struct endpoint endpoint)
{
	uint8_t *bytes = (uint8_t *)&endpoint;

	printf("= ");
	for (size_t i = 0; i < sizeof(endpoint); i++)
		printf("%02x", bytes[i]);
	printf("\n");
	for (size_t i = 0; i < sizeof(endpoint); i++)
		CHECK(scanf("%2hhx", &bytes[i]) == 1);
	return endpoint;
}
