// How two clients learn each other's addresses, through the test.
#pragma once
#include "common.h"

// Prints "= " and an address, and returns the one that is then read.
static inline void *exchange(const void *address, size_t length)
{
	char *text;

	printf("= ");
	for (size_t i = 0; i < length; i++)
		printf("%02x", ((const uint8_t *)address)[i]);
	printf("\n");
	CHECK(scanf("%ms", &text) == 1);
	uint8_t *bytes = MUST(malloc(strlen(text) / 2));

	for (size_t i = 0; i < strlen(text) / 2; i++)
		CHECK(sscanf(text + 2 * i, "%2hhx", &bytes[i]) == 1);
	return bytes;
}

// The sizes of the messages, which take each protocol of a stack.
static const size_t sizes[] = {4, 1000, 16 * 1024, 256 * 1024 + 4, 4 * MIB};
#define SIZE_COUNT (sizeof(sizes) / sizeof(sizes[0]))
#define MAX_SIZE (4 * MIB)
