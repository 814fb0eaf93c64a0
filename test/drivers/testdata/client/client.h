#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define CHECK(condition)                                                                      \
	do {                                                                                  \
		if (!(condition)) {                                                           \
			printf("%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, strerror(errno)); \
			exit(1);                                                              \
		}                                                                             \
	} while (0)

extern struct ibv_context *context;
extern struct ibv_device_attr limits;
extern struct ibv_pd *pd;

/* sandbox.c: what a sandbox would give the process. */
void *allocate_pages(size_t length);
int open_dmabuf(void);
int open_eventfd(void);

/* main.c: fills cap with the nth size that the device takes, and is false after the last. */
bool nth_size(unsigned n, struct ibv_qp_cap *cap);
struct ibv_cq *new_cq(void);

/* verbs.c */
void case_regions(void), case_reregister(void), case_dmabuf(void), case_gpu_address(void);
void case_cq(void), case_resize(void), case_rc(void), case_uc(void), case_ud(void), case_srq(void), case_raw(void);
void queue_pairs(struct ibv_qp_init_attr_ex attr, struct ibv_qp *(*create)(struct ibv_context *, struct ibv_qp_init_attr_ex *));

/* mlx5.c */
void case_xrc(void), case_dc(void), case_underlay(void), case_rss(void), case_flow(void), case_doorbells(void);
void case_device_memory(void), case_pages(void), case_legacy_uar(void), case_devx(void);

/* efa.c */
void case_srd(void), case_efa_queries(void);
