#include "io/metrics.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/listener.h"
#include "io/metrics_page.h"

enum { REQUEST_BYTES_MAX = 8192, IDLE_TIMEOUT_S = 10 };

struct metrics {
	struct host *host;
	struct evhttp *http;
	struct evhttp_bound_socket *socket;
	struct endpoint endpoint;
	/* evhttp has no limit of its own, and descriptors must be left for clients and peers. */
	struct bufferevent *connections[METRICS_CONNECTIONS_MAX];
	size_t connection_count;
};

static void serve_page(struct evhttp_request *request, void *context)
{
	struct metrics *metrics = context;
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	host_wake(metrics->host);
	metrics_page_write(metrics->host, evhttp_request_get_output_buffer(request));
	evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	evhttp_add_header(headers, "Connection", "close");
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

/* Our reference keeps the descriptor from being reused, so it is safe to shut down. */
static void evict(struct bufferevent *connection)
{
	if (!connection)
		return;
	shutdown(bufferevent_getfd(connection), SHUT_RDWR);
	bufferevent_decref(connection);
}

static struct bufferevent *new_connection(struct event_base *base, void *context)
{
	struct metrics *metrics = context;
	struct bufferevent **slot =
		&metrics->connections[metrics->connection_count++ % METRICS_CONNECTIONS_MAX];
	evict(*slot);
	*slot = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
	bufferevent_incref(*slot);
	bufferevent_setwatermark(*slot, EV_READ, 0, 2 * REQUEST_BYTES_MAX);
	return *slot;
}

struct metrics *metrics_new(struct host *host)
{
	struct metrics *metrics = NEW(struct metrics);
	*metrics = (struct metrics){.host = host, .http = evhttp_new(host->base)};
	evhttp_set_allowed_methods(metrics->http, EVHTTP_REQ_GET);
	evhttp_set_max_headers_size(metrics->http, REQUEST_BYTES_MAX);
	evhttp_set_max_body_size(metrics->http, 0);
	evhttp_set_timeout(metrics->http, IDLE_TIMEOUT_S);
	evhttp_set_bevcb(metrics->http, new_connection, metrics);
	evhttp_set_cb(metrics->http, "/metrics", serve_page, metrics);
	return metrics;
}

static bool bind_to(struct metrics *metrics, struct endpoint endpoint, struct error *error)
{
	int fd = endpoint.port ? listen_on_tcp(endpoint, error) : -1;
	if (endpoint.port && fd < 0)
		return fail(error, error->code, "metrics: %s", error->text);
	metrics->socket = fd < 0 ? NULL : evhttp_accept_socket_with_handle(metrics->http, fd);
	metrics->endpoint = endpoint;
	return true;
}

/* The old socket goes first: the new address may overlap it, as 0.0.0.0 does. */
bool metrics_listen(struct metrics *metrics, struct endpoint endpoint, struct error *error)
{
	struct endpoint before = metrics->endpoint;
	if (endpoint_equal(endpoint, before))
		return true;
	if (metrics->socket)
		evhttp_del_accept_socket(metrics->http, metrics->socket);
	metrics->socket = NULL;
	metrics->endpoint = (struct endpoint){0};
	if (bind_to(metrics, endpoint, error))
		return true;
	bind_to(metrics, before, &(struct error){0});
	return false;
}

void metrics_free(struct metrics *metrics)
{
	evhttp_free(metrics->http);
	for (size_t i = 0; i < METRICS_CONNECTIONS_MAX; i++)
		evict(metrics->connections[i]);
	free(metrics);
}
