// Completion channels and the asynchronous event file, under each way of waiting.
#include "cases.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/time.h>

// An event file, with the means to cause an event on it and to read that.
struct source {
	struct loop *loop;
	struct ibv_mr *mr;
	struct ibv_srq *srq;
	int fd;
	void (*cause)(struct source *);
	// Returns -1 and sets errno if it reads no event.
	int (*take)(struct source *);
};

static void cause_completion(struct source *source)
{
	CHECK_EQUAL(ibv_req_notify_cq(source->loop->cq, 0), 0);
	post(source->loop->initiator, IBV_WR_RDMA_WRITE, range_of(source->mr), range_of(source->mr));
	COMPLETE(source->loop->cq);
}

static int take_completion(struct source *source)
{
	struct ibv_cq *cq;
	void *cookie;

	if (ibv_get_cq_event(source->loop->channel, &cq, &cookie) != 0)
		return -1;
	CHECK(cq == source->loop->cq);
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static struct source completions(struct loop *loop)
{
	return (struct source){loop, new_region(loop->pd, 8), NULL, loop->channel->fd, cause_completion, take_completion};
}

// Drains a shared receive queue below its limit.
static void cause_srq_limit(struct source *source)
{
	struct ibv_sge sge = {(uintptr_t)source->mr->addr, source->mr->length, source->mr->lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};

	CHECK_EQUAL(ibv_post_srq_recv(source->srq, &wr, &bad), 0);
	CHECK_EQUAL(ibv_modify_srq(source->srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT), 0);
	post(source->loop->initiator, IBV_WR_SEND, range_of(source->mr), (struct range){0});
	COMPLETE(source->loop->cq);
	COMPLETE(source->loop->cq);
}

static int take_srq_limit(struct source *source)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(source->loop->context, &event) != 0)
		return -1;
	CHECK_EQUAL(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
	CHECK(event.element.srq == source->srq);
	ibv_ack_async_event(&event);
	return 0;
}

static struct source async_events(struct loop *loop)
{
	struct ibv_srq_init_attr init = {.attr = {.max_wr = QUEUE_DEPTH, .max_sge = 1}};
	struct ibv_srq *srq = MUST(ibv_create_srq(loop->pd, &init));

	connect_loop(loop, srq);
	return (struct source){loop, new_region(loop->pd, 8), srq, loop->context->async_fd, cause_srq_limit, take_srq_limit};
}

static void *sleep_and_cause(void *argument)
{
	struct source *source = argument;

	usleep(100 * 1000);
	source->cause(source);
	return NULL;
}

// Causes an event from another thread, once the caller is likely to be waiting.
static pthread_t cause_soon(struct source *source)
{
	pthread_t thread;
	pthread_attr_t attr;
	sigset_t all;

	sigfillset(&all);
	CHECK(pthread_attr_init(&attr) == 0 && pthread_attr_setsigmask_np(&attr, &all) == 0);
	CHECK_EQUAL(pthread_create(&thread, &attr, sleep_and_cause, source), 0);
	return thread;
}

static void blocking_read(struct source *source)
{
	pthread_t thread = cause_soon(source);

	CHECK(source->take(source) == 0);
	pthread_join(thread, NULL);
}

static void polling(struct source *source)
{
	struct pollfd wanted = {source->fd, POLLIN | POLLOUT};
	char small[4];

	CHECK(fcntl(source->fd, F_SETFL, O_NONBLOCK) == 0);
	CHECK_ERRNO(source->take(source) < 0, EAGAIN);
	CHECK_EQUAL(poll(&wanted, 1, 0), 0);

	pthread_t thread = cause_soon(source);

	CHECK_EQUAL(poll(&wanted, 1, -1), 1);
	CHECK_EQUAL(wanted.revents, POLLIN);
	pthread_join(thread, NULL);
	// A buffer that is too small costs no event.
	CHECK_ERRNO(read(source->fd, small, sizeof(small)) < 0, EINVAL);
	CHECK(source->take(source) == 0);
	CHECK_EQUAL(poll(&wanted, 1, 0), 0);
	CHECK_ERRNO(source->take(source) < 0, EAGAIN);

	CHECK(fcntl(source->fd, F_SETFL, 0) == 0);
	blocking_read(source);
}

static void epolling(struct source *source, uint32_t mode)
{
	struct epoll_event event = {EPOLLIN | mode};
	int epoll = epoll_create1(0);

	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, source->fd, &event) == 0);
	for (int round = 0; round < 2; round++) {
		CHECK_EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
		pthread_t thread = cause_soon(source);

		CHECK_EQUAL(epoll_wait(epoll, &event, 1, -1), 1);
		CHECK_EQUAL(event.events, EPOLLIN);
		pthread_join(thread, NULL);
		if (mode != EPOLLET)
			CHECK_EQUAL(epoll_wait(epoll, &event, 1, 0), 1);
		CHECK(source->take(source) == 0);
	}
	close(epoll);
}

static void ignore(int signal)
{
}

static void interrupting(struct source *source)
{
	struct sigevent notify = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
	struct itimerspec often = {{0, 30 * 1000 * 1000}, {0, 30 * 1000 * 1000}};
	struct sigaction action = {.sa_handler = ignore};
	timer_t timer;

	CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
	CHECK(timer_create(CLOCK_MONOTONIC, &notify, &timer) == 0 && timer_settime(timer, 0, &often, NULL) == 0);
	CHECK_ERRNO(source->take(source) < 0, EINTR);

	action.sa_flags = SA_RESTART;
	CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
	blocking_read(source);
	timer_delete(timer);
}

static void each_way_of_waiting(struct source source)
{
	blocking_read(&source);
	polling(&source);
	epolling(&source, 0);
	epolling(&source, EPOLLET);
	interrupting(&source);
}

CASE(events, completion_channel)
{
	each_way_of_waiting(completions(loop));
}

CASE(events, asynchronous)
{
	each_way_of_waiting(async_events(loop));
}

// Destroying a queue waits for as many acknowledgements as events were read, so
// it would hang had anything read ahead.
CASE(events, unread_at_destroy)
{
	struct source source = completions(loop);

	source.cause(&source);
	source.cause(&source);
	CHECK(source.take(&source) == 0);
	CHECK_EQUAL(ibv_destroy_qp(loop->initiator), 0);
	CHECK_EQUAL(ibv_destroy_qp(loop->target), 0);
	CHECK_EQUAL(ibv_destroy_cq(loop->cq), 0);
	CHECK_EQUAL(poll(&(struct pollfd){source.fd, POLLIN}, 1, 0), 0);
	CHECK_EQUAL(ibv_destroy_comp_channel(loop->channel), 0);
}
