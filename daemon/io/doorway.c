#include "io/doorway.h"

#include <bsd/sys/queue.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/listener.h"

#define COUNTERS(X) \
	X(connections_refused, \
	  "Connections from a node with another key, cluster, name or version") \
	X(handshakes_failed, "Connections that ended or fell silent before proving the key") \
	X(handshakes_evicted, "Unproven connections closed to make room for newer ones")

/* A connection that is still in its handshake. */
struct visit {
	TAILQ_ENTRY(visit) link;
	struct doorway *doorway;
	struct handshake *handshake;
	uint32_t address;
	uint32_t queue; /* the address if a peer has it; strangers share 0 */
};

struct doorway {
	const struct handshake_setup *setup;
	struct log *log;
	struct listener *listener;
	TAILQ_HEAD(, visit) visits; /* oldest first */
	handshake_done *admitted;
	void *context;
	struct {
		COUNTERS(COUNTER_FIELD)
	} counters;
};

static void forget(struct doorway *doorway, struct visit *visit)
{
	TAILQ_REMOVE(&doorway->visits, visit, link);
	free(visit);
}

static void log_refusal(const struct visit *visit, const struct handshake_result *result)
{
	struct doorway *doorway = visit->doorway;
	const char *name = result->hello.from;
	const struct peer_settings *peer = config_peer(doorway->setup->config, node_id_of(name));
	/* Only configured names go in the field: it is part of what the log's limit counts by. */
	struct log_fields fields = {.peer = peer ? peer->name : NULL};
	if (result->error.code == REPLICA_DENIED) {
		doorway->counters.connections_refused.value++;
		log_line(doorway->log, LOG_LEVEL_WARNING, fields, "refused %s at %s: %s", name,
			 address_text(visit->address).text, result->error.text);
	} else {
		doorway->counters.handshakes_failed.value++;
		log_line(doorway->log, LOG_LEVEL_INFO, fields, "dropped a connection from %s: %s",
			 address_text(visit->address).text, result->error.text);
	}
}

static void visit_ended(void *context, const struct handshake_result *result)
{
	struct visit *visit = context;
	struct doorway *doorway = visit->doorway;
	if (result->ssl)
		doorway->admitted(doorway->context, result);
	else
		log_refusal(visit, result);
	forget(doorway, visit);
}

static void make_room(struct doorway *doorway, uint32_t queue, size_t limit)
{
	struct visit *visit, *oldest = NULL;
	size_t count = 0;
	TAILQ_FOREACH (visit, &doorway->visits, link) {
		if (visit->queue == queue && !count++)
			oldest = visit;
	}
	if (!oldest || count < limit)
		return;
	doorway->counters.handshakes_evicted.value++;
	handshake_cancel(oldest->handshake);
	forget(doorway, oldest);
}

static void begin_visit(void *context, int fd, const struct sockaddr *from)
{
	struct doorway *doorway = context;
	const struct settings *settings = &doorway->setup->config->settings;
	uint32_t address = ntohl(((const struct sockaddr_in *)from)->sin_addr.s_addr);
	size_t peers_there = 0;
	for (size_t i = 0; i < settings->peer_count; i++)
		peers_there += settings->peers[i].endpoint.address == address;
	uint32_t queue = peers_there ? address : 0;
	make_room(doorway, queue, peers_there ? peers_there * VISITS_PER_PEER : STRANGER_VISITS);

	struct visit *visit = NEW(struct visit);
	*visit = (struct visit){.doorway = doorway, .address = address, .queue = queue};
	visit->handshake = handshake_accept(doorway->setup, fd, address, visit_ended, visit);
	TAILQ_INSERT_TAIL(&doorway->visits, visit, link);
}

struct doorway *doorway_open(const struct handshake_setup *setup, struct log *log,
			     handshake_done *admitted, void *context, struct error *error)
{
	int fd = listen_on_tcp(config_own_endpoint(setup->config), error);
	if (fd < 0)
		return NULL;
	struct doorway *doorway = NEW(struct doorway);
	*doorway = (struct doorway){
		.setup = setup,
		.log = log,
		.listener = listener_new(setup->base, fd, log, begin_visit, doorway),
		.admitted = admitted,
		.context = context,
		.counters = {COUNTERS(COUNTER_VALUE)}};
	TAILQ_INIT(&doorway->visits);
	return doorway;
}

void doorway_close(struct doorway *doorway)
{
	struct visit *visit, *next;
	TAILQ_FOREACH_SAFE (visit, &doorway->visits, link, next) {
		handshake_cancel(visit->handshake);
		forget(doorway, visit);
	}
	listener_free(doorway->listener);
	free(doorway);
}

struct counter_list doorway_counters(const struct doorway *doorway)
{
	return COUNTER_LIST(doorway->counters);
}
