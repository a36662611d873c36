#include "io/supervisor.h"

#include <inttypes.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "base/memory.h"
#include "base/text.h"
#include "io/links.h"
#include "store/store.h"

#define TICK_NS (2 * SECOND)

struct supervisor {
	const struct host *host;
	struct event *tick;
	uint64_t watchdog_ns; /* 0: none */
	bool stopping;
	uint64_t ticked_ns, written_bytes;
	char status[256];
};

static void report_status(struct supervisor *supervisor, const struct store_load *load)
{
	const struct host *host = supervisor->host;
	const struct settings *settings = &host->config->settings;
	uint64_t now_ns = monotonic_ns();
	double bytes_per_s = (double)(load->written_bytes - supervisor->written_bytes) * SECOND /
			     (double)MAX(now_ns - supervisor->ticked_ns, 1);
	supervisor->ticked_ns = now_ns;
	supervisor->written_bytes = load->written_bytes;

	char status[sizeof supervisor->status];
	snprintf(status, sizeof status,
		 "%s%zu of %zu nodes up; %u of %zu disks working; %" PRIu64
		 " blocks, %s free; writing %s%s",
		 supervisor->stopping ? "Finishing the writes in flight; " : "",
		 links_up_count(host->links) + 1, settings->peer_count, load->working_disks,
		 settings->disk_count, load->block_count, size_text(load->free_bytes).text,
		 rate_text(bytes_per_s).text,
		 host->reload_error.code ? "; the last reload was refused" : "");
	if (strcmp(status, supervisor->status) != 0)
		sd_notifyf(false, "STATUS=%s", status);
	memcpy(supervisor->status, status, sizeof status);
}

/*
 * The tick itself shows that the loop turns. Beyond that the store must finish what it is given;
 * but one hung disk among several is no reason to take the others out of service.
 */
static void feed_watchdog(const struct supervisor *supervisor, const struct store_load *load)
{
	if (load->working_disks > 1 || load->stalled_ns < supervisor->watchdog_ns)
		sd_notify(false, "WATCHDOG=1");
	else
		log_line(supervisor->host->log, LOG_LEVEL_ERROR, (struct log_fields){0},
			 "the only disk has completed nothing for %s; leaving the watchdog to fire",
			 duration_text(load->stalled_ns).text);
}

static void tick(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct supervisor *supervisor = context;
	struct store_load load = store_load(supervisor->host->core->store);
	report_status(supervisor, &load);
	if (supervisor->watchdog_ns)
		feed_watchdog(supervisor, &load);
	event_add_ns(supervisor->tick, MIN(TICK_NS, supervisor->watchdog_ns / 4 ?: TICK_NS));
}

struct supervisor *supervisor_start(const struct host *host)
{
	struct supervisor *supervisor = NEW(struct supervisor);
	uint64_t watchdog_us = 0;
	sd_watchdog_enabled(false, &watchdog_us);
	*supervisor = (struct supervisor){.host = host,
					  .tick = evtimer_new(host->base, tick, supervisor),
					  .watchdog_ns = watchdog_us * MICROSECOND};
	supervisor_ready(supervisor);
	return supervisor;
}

static void announce(struct supervisor *supervisor, const char *state)
{
	if (sd_notify(false, state) > 0)
		tick(-1, 0, supervisor);
}

void supervisor_reloading(struct supervisor *supervisor)
{
	announce(supervisor, "RELOADING=1");
}

void supervisor_ready(struct supervisor *supervisor)
{
	announce(supervisor, "READY=1");
}

void supervisor_stopping(struct supervisor *supervisor)
{
	supervisor->stopping = true;
	announce(supervisor, "STOPPING=1");
}

void supervisor_free(struct supervisor *supervisor)
{
	event_free(supervisor->tick);
	free(supervisor);
}
