#include "io/daemon.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/text.h"
#include "io/host.h"
#include "io/host_status.h"
#include "io/metrics.h"
#include "io/process.h"
#include "io/reloader.h"
#include "io/supervisor.h"
#include "replicate/client_admin.h"

#define SAY(daemon, level, ...) \
	log_line((daemon)->host.log, level, (struct log_fields){0}, __VA_ARGS__)

enum phase { RECOVERING, SERVING, STOPPING };

static const int signal_numbers[] = {SIGHUP, SIGINT, SIGTERM};

struct daemon {
	struct host host;
	enum phase phase;
	struct loop *loop;
	struct event *signals[COUNT_OF(signal_numbers)];
	struct reloader *reloader;
	struct supervisor *supervisor;
	struct metrics *metrics;
	bool reload_wanted;
	uint64_t stop_by_ns;
	struct error error;
};

static bool apply_config(struct daemon *daemon, struct config *config, struct error *error)
{
	struct host *host = &daemon->host;
	if (!config_can_follow(host->config, config, error) ||
	    !metrics_listen(daemon->metrics, config->metrics, error))
		return false;
	if (host_reconfigure(host, config, error))
		return true;
	metrics_listen(daemon->metrics, host->config->metrics, &(struct error){0});
	return false;
}

static void reloaded(void *context, struct config *config, const struct error *error)
{
	struct daemon *daemon = context;
	struct host *host = &daemon->host;
	if (daemon->phase != SERVING) {
		config_free(config);
		return;
	}
	host->reload_count++;
	host->reload_error = config ? (struct error){0} : *error;
	if (config && apply_config(daemon, config, &host->reload_error)) {
		SAY(daemon, LOG_LEVEL_INFO,
		    "reloaded: nodes %zu, replicas %u, min_replicas %u, keys %zu",
		    config->settings.peer_count, config->settings.replicas,
		    config->settings.min_replicas, config->keyring.count);
	} else {
		config_free(config);
		SAY(daemon, LOG_LEVEL_ERROR, "reload refused, the old settings stay: %s",
		    host->reload_error.text);
	}
	supervisor_ready(daemon->supervisor);
}

static void take_signal(evutil_socket_t number, UNUSED short what, void *context)
{
	struct daemon *daemon = context;
	if (number == SIGHUP) {
		daemon->reload_wanted = true;
	} else if (daemon->phase == SERVING) {
		SAY(daemon, LOG_LEVEL_INFO, "stopping once the writes in flight have ended");
		daemon->phase = STOPPING;
		daemon->stop_by_ns = monotonic_ns() + STOP_TIMEOUT_NS;
		supervisor_stopping(daemon->supervisor);
		host_begin_stop(&daemon->host);
	} else {
		loop_stop(daemon->loop);
	}
}

static bool begin_serving(struct daemon *daemon)
{
	struct host *host = &daemon->host;
	const struct settings *settings = &host->config->settings;
	daemon->error = host->recovery_error;
	if (daemon->error.code || !host_serve(host, &daemon->error))
		return false;
	daemon->metrics = metrics_new(host);
	if (!metrics_listen(daemon->metrics, host->config->metrics, &daemon->error))
		return false;
	admin_add_status(host->core, "host", host_describe, host);
	daemon->phase = SERVING;
	daemon->supervisor = supervisor_start(host);
	SAY(daemon, LOG_LEVEL_INFO, "node %s of cluster %s is ready on %s after %s (replicad %s)",
	    settings->name, settings->cluster, host->config->socket,
	    duration_text(monotonic_ns() - host->started_ns).text, REPLICAD_VERSION);
	return true;
}

static uint64_t go_on_stopping(struct daemon *daemon, uint64_t wake_ns)
{
	if (node_is_idle(daemon->host.core)) {
		loop_stop(daemon->loop);
	} else if (monotonic_ns() >= daemon->stop_by_ns) {
		SAY(daemon, LOG_LEVEL_WARNING,
		    "some writes are still open after %s; they will fail",
		    duration_text(STOP_TIMEOUT_NS).text);
		loop_stop(daemon->loop);
	}
	return MIN(wake_ns, daemon->stop_by_ns);
}

static uint64_t turn(void *context)
{
	struct daemon *daemon = context;
	process_use_huge_pages();
	uint64_t wake_ns = host_turn(&daemon->host);
	if (daemon->phase == STOPPING)
		return go_on_stopping(daemon, wake_ns);
	if (daemon->phase == RECOVERING && daemon->host.recovered) {
		if (!begin_serving(daemon))
			loop_stop(daemon->loop);
		return 0;
	}
	if (daemon->phase == SERVING && daemon->reload_wanted) {
		daemon->reload_wanted = false;
		supervisor_reloading(daemon->supervisor);
		reloader_start(daemon->reloader);
	}
	return wake_ns;
}

static void run(struct daemon *daemon)
{
	for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
		daemon->signals[i] =
			evsignal_new(daemon->host.base, signal_numbers[i], take_signal, daemon);
		event_add(daemon->signals[i], NULL);
	}
	sd_notify(false, "STATUS=Recovering the disks");
	if (host_open(&daemon->host, &daemon->error))
		loop_run(daemon->loop, turn, daemon);

	if (daemon->supervisor)
		supervisor_free(daemon->supervisor);
	if (daemon->metrics)
		metrics_free(daemon->metrics);
	host_close(&daemon->host);
	for (size_t i = 0; i < COUNT_OF(signal_numbers); i++)
		event_free(daemon->signals[i]);
}

bool daemon_run(const char *path, struct config *config, struct log *log)
{
	struct daemon daemon = {
		.host = {.log = log, .config = config, .started_ns = monotonic_ns()}};
	daemon.loop = loop_new(&daemon.error);
	if (daemon.loop) {
		daemon.host.base = loop_base(daemon.loop);
		daemon.reloader =
			reloader_new(daemon.host.base, path, reloaded, &daemon, &daemon.error);
		if (daemon.reloader) {
			run(&daemon);
			reloader_free(daemon.reloader);
		}
		loop_free(daemon.loop);
	}
	config_free(daemon.host.config);
	if (daemon.error.code)
		SAY(&daemon, LOG_LEVEL_ERROR, "cannot start: %s", daemon.error.text);
	else
		SAY(&daemon, LOG_LEVEL_INFO, "stopped");
	return !daemon.error.code;
}
