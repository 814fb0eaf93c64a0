/*
 * Checks what Linux promises of an rdma_cm channel. It must pass under runc as
 * well as in a sandbox. It drops root, so it must start with it.
 */
#include "cm_library.h"

#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>

static const char *address;

static void non_blocking(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct epoll_event ready = { .events = EPOLLIN | EPOLLOUT | EPOLLET };
	struct rdma_cm_event *event;
	int epoll = epoll_create1(0);

	CHECK(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &ready));
	for (int round = 0; round < 3; round++) {
		FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
		CHECK(epoll_wait(epoll, &ready, 1, 0) == 0);
		start_resolving(new_id(channel, RDMA_PS_TCP), address, 7);
		CHECK(epoll_wait(epoll, &ready, 1, PATIENCE_MS) == 1 && ready.events == EPOLLIN);
		expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	}
}

static _Atomic int alarms;

static void on_alarm(int sig) { alarms++; }

static void *resolve_after_alarms(void *id)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (alarms = 0; alarms < 3;)
		usleep(10000);
	start_resolving(id, address, 7);
	return NULL;
}

static void signals(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct sigaction action = { .sa_handler = on_alarm };
	struct rdma_cm_event *event;
	pthread_t thread;

	CHECK(!sigaction(SIGALRM, &action, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 50000 }, { 0, 50000 } }, NULL));
	FAILS(rdma_get_cm_event(channel, &event), EINTR);

	/* The wait now restarts, and leaves the channel free for the other thread. */
	action.sa_flags = SA_RESTART;
	CHECK(!sigaction(SIGALRM, &action, NULL));
	CHECK(!pthread_create(&thread, NULL, resolve_after_alarms, id));
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!pthread_join(thread, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
}

static void migration(void)
{
	struct rdma_event_channel *from = new_channel(), *to = new_channel(), *peer = new_channel();
	struct rdma_cm_id *listener = new_id(from, RDMA_PS_TCP), *id = new_id(from, RDMA_PS_TCP), *client;
	struct rdma_cm_event *request;

	start_resolving(id, address, 7);
	CHECK(readable(from, PATIENCE_MS));
	CHECK(!rdma_migrate_id(id, to));
	CHECK(!readable(from, 0) && readable(to, 0));
	CHECK(expect(to, RDMA_CM_EVENT_ADDR_RESOLVED) == id);
	CHECK(!rdma_destroy_id(id));

	CHECK(!bind_to(listener, "0.0.0.0", 0) && !rdma_listen(listener, 1));
	client = dial(peer, address, ntohs(rdma_get_src_port(listener)));
	request = next_event(from, RDMA_CM_EVENT_CONNECT_REQUEST);
	id = request->id;
	CHECK(request->listen_id == listener && !strcmp(request->param.conn.private_data, "hello"));
	CHECK(!rdma_ack_cm_event(request) && !rdma_migrate_id(id, to));
	add_qp(id, IBV_QPT_RC);
	CHECK(!rdma_accept(id, NULL));
	expect(peer, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(expect(to, RDMA_CM_EVENT_ESTABLISHED) == id);
	CHECK(!rdma_disconnect(client));
	CHECK(expect(to, RDMA_CM_EVENT_DISCONNECTED) == id);
	CHECK(!rdma_destroy_id(listener));
}

static void multicast(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_UDP);
	struct sockaddr_in group = inet_address("239.1.2.4", 0);
	struct rdma_cm_event *event;

	CHECK(!bind_to(id, address, 0));
	add_qp(id, IBV_QPT_UD);
	CHECK(!rdma_join_multicast(id, (struct sockaddr *)&group, &group));
	event = next_event(channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	CHECK(event->id == id && event->param.ud.private_data == &group && event->param.ud.qp_num == 0xffffff);
	CHECK(!rdma_ack_cm_event(event) && !rdma_leave_multicast(id, (struct sockaddr *)&group));
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

/* Each write may leave the Sentry on another of its threads. */
static void *churn(void *channel)
{
	for (int i = 0; i < 25; i++) {
		struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

		CHECK(!bind_to(id, address, 0) && !rdma_destroy_id(id));
	}
	return NULL;
}

static void threads(void)
{
	struct rdma_event_channel *channel = new_channel();
	pthread_t thread[4];

	for (int i = 0; i < 4; i++)
		CHECK(!pthread_create(&thread[i], NULL, churn, channel));
	for (int i = 0; i < 4; i++)
		CHECK(!pthread_join(thread[i], NULL));
}

static void credentials(void)
{
	struct rdma_event_channel *opened_as_root = new_channel();
	struct rdma_cm_id *id;

	CHECK(!setuid(1000));
	FAILS(rdma_create_id(opened_as_root, &id, NULL, RDMA_PS_TCP), EACCES);
	id = new_id(new_channel(), RDMA_PS_TCP);
	FAILS(bind_to(id, address, 1023), EACCES);
	CHECK(!bind_to(id, address, 1024));
}

int main(void)
{
	setlinebuf(stdout);
	CHECK((address = getenv("RDMA_TEST_ADDRESS")));
	RUN(non_blocking);
	RUN(signals);
	RUN(migration);
	RUN(multicast);
	RUN(threads);
	RUN(credentials);
	return 0;
}
