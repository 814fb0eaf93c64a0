// netprobe looks at the network as RDMA libraries do.
//
//   netprobe ifaddrs            each address of getifaddrs: "NAME INDEX ADDRESS"
//   netprobe ioctl NAME...      the result of SIOCGIFADDR for each
//   netprobe connect ADDR PORT  the result of a TCP connect
//   netprobe hold FILE DIR      keeps both open, and a NETLINK_RDMA socket; uses
//                               them now and at each SIGUSR1
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <netdb.h>
#include <rdma/rdma_netlink.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static void list_addresses(void)
{
	struct ifaddrs *list;

	if (getifaddrs(&list))
		err(1, "getifaddrs");
	for (struct ifaddrs *a = list; a; a = a->ifa_next) {
		char host[NI_MAXHOST];

		if (a->ifa_addr && (a->ifa_flags & IFF_UP) && (a->ifa_flags & IFF_RUNNING) &&
		    !getnameinfo(a->ifa_addr, sizeof(struct sockaddr_in6), host, sizeof(host), NULL, 0, NI_NUMERICHOST))
			printf("%s %u %s\n", a->ifa_name, if_nametoindex(a->ifa_name), host);
	}
}

static void get_address(const char *name)
{
	struct ifreq req;
	struct sockaddr_in *addr = (struct sockaddr_in *)&req.ifr_addr;

	memset(&req, 0xff, sizeof(req));
	snprintf(req.ifr_name, sizeof(req.ifr_name), "%s", name);
	if (ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFADDR, &req))
		printf("%s %s\n", name, strerrorname_np(errno));
	else
		printf("%s family=%d %s\n", name, addr->sin_family, inet_ntoa(addr->sin_addr));
}

static void try_connect(const char *host, const char *port)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST }, *to;

	if (getaddrinfo(host, port, &hints, &to))
		errx(1, "bad address %s", host);
	if (connect(socket(to->ai_family, SOCK_STREAM, 0), to->ai_addr, to->ai_addrlen))
		puts(strerrorname_np(errno));
	else
		puts("connected");
}

static int count_devices(int sock)
{
	struct nlmsghdr req = {
		.nlmsg_len = sizeof(req),
		.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
		.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP,
	};
	struct nlmsghdr reply[512];
	int count = 0;

	if (send(sock, &req, sizeof(req), 0) < 0)
		err(1, "send");
	for (;;) {
		int len = recv(sock, reply, sizeof(reply), 0);

		if (len < 0)
			err(1, "recv");
		for (struct nlmsghdr *m = reply; NLMSG_OK(m, len); m = NLMSG_NEXT(m, len), count++)
			if (m->nlmsg_type < NLMSG_MIN_TYPE)
				return count;
	}
}

static void hold(const char *file, const char *directory)
{
	int fd = open(file, O_RDONLY), sock = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), sig;
	DIR *dir = opendir(directory);
	sigset_t set;

	if (fd < 0 || sock < 0 || !dir)
		err(1, "open");
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	do {
		char text[128] = "";
		int entries = 0;

		if (lseek(fd, 0, SEEK_SET) || read(fd, text, sizeof(text) - 1) < 0)
			err(1, "read");
		for (rewinddir(dir); readdir(dir);)
			entries++;
		printf("devices=%d entries=%d text=%s", count_devices(sock), entries - 2, text);
		fflush(stdout);
	} while (!sigwait(&set, &sig));
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "ifaddrs"))
		list_addresses();
	else if (!strcmp(mode, "ioctl"))
		for (int i = 2; i < argc; i++)
			get_address(argv[i]);
	else if (!strcmp(mode, "connect") && argc == 4)
		try_connect(argv[2], argv[3]);
	else if (!strcmp(mode, "hold") && argc == 4)
		hold(argv[2], argv[3]);
	else
		errx(2, "bad arguments");
	return 0;
}
