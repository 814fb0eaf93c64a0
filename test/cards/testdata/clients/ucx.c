// One end of a UCX connection. It sends patterns to the other end, checks those
// that it gets, and prints "= ok" and then "= " and the transports that UCX chose.
//
// Libraries: -lucp -lucs
#include "exchange.h"

#include <poll.h>
#include <ucp/api/ucp.h>

#define CHECK_UCS(call) CHECK_EQUAL(call, UCS_OK)

static void finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
	CHECK(!UCS_PTR_IS_ERR(request));
	while (request && ucp_request_check_status(request) == UCS_INPROGRESS)
		if (!ucp_worker_progress(worker))
			usleep(200);
	if (request)
		CHECK_UCS(ucp_request_check_status(request));
}

static void print_transports(ucp_ep_h endpoint)
{
	ucp_transport_entry_t entries[16];
	ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {entries, 16, sizeof(entries[0])}};

	CHECK_UCS(ucp_ep_query(endpoint, &attr));
	printf("=");
	for (unsigned i = 0; i < attr.transports.num_entries; i++)
		printf(" %s/%s", entries[i].transport_name, entries[i].device_name);
	printf("\n");
}

int main(void)
{
	char *out = map_anonymous(NULL, MAX_SIZE), *in = map_anonymous(NULL, MAX_SIZE);
	const ucp_request_param_t plain = {};
	ucp_context_h context;
	ucp_worker_h worker;
	ucp_ep_h endpoint;

	setlinebuf(stdout);
	CHECK_UCS(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG}, NULL, &context));
	CHECK_UCS(ucp_worker_create(context, &(ucp_worker_params_t){}, &worker));
	// As an MPI does for a rank on another node, leave out shared memory.
	ucp_worker_attr_t attr = {
		.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
		.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
	};

	CHECK_UCS(ucp_worker_query(worker, &attr));
	ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = exchange(attr.address, attr.address_length)};

	CHECK_UCS(ucp_ep_create(worker, &to, &endpoint));
	for (size_t i = 0; i < SIZE_COUNT; i++) {
		fill(out, sizes[i], i);
		ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, in, sizes[i], i, -1, &plain);

		finish(worker, ucp_tag_send_nbx(endpoint, out, sizes[i], i, &plain));
		finish(worker, receive);
		CHECK_PATTERN(in, sizes[i], i);
	}
	puts("= ok");
	print_transports(endpoint);
	// The other end may still need this one, until the input ends.
	while (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 1) == 0)
		ucp_worker_progress(worker);
	return 0;
}
