#include "io/reloader.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/memory.h"

struct reloader {
	const char *path;
	reloader_done *done;
	void *context;
	int finished_fd;
	struct event *finished;
	bool running, outdated;

	/* The thread's until it is joined. */
	pthread_t thread;
	struct error error;
};

static void *read_config(void *context)
{
	struct reloader *reloader = context;
	struct config *config = config_load(reloader->path, &reloader->error);
	eventfd_write(reloader->finished_fd, 1);
	return config;
}

static struct config *join(struct reloader *reloader)
{
	void *config;
	pthread_join(reloader->thread, &config);
	reloader->running = false;
	return config;
}

static void finish(evutil_socket_t fd, UNUSED short what, void *context)
{
	struct reloader *reloader = context;
	eventfd_read(fd, &(eventfd_t){0});
	struct config *config = join(reloader);
	if (reloader->outdated) {
		config_free(config);
		reloader_start(reloader);
	} else {
		reloader->done(reloader->context, config, &reloader->error);
	}
}

struct reloader *reloader_new(struct event_base *base, const char *path, reloader_done *done,
			      void *context, struct error *error)
{
	int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (fd < 0) {
		fail(error, REPLICA_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
		return NULL;
	}
	struct reloader *reloader = NEW(struct reloader);
	*reloader = (struct reloader){
		.path = path, .done = done, .context = context, .finished_fd = fd};
	reloader->finished = event_new(base, fd, EV_READ | EV_PERSIST, finish, reloader);
	event_add(reloader->finished, NULL);
	return reloader;
}

void reloader_start(struct reloader *reloader)
{
	reloader->outdated = reloader->running;
	if (reloader->running)
		return;
	int failure = pthread_create(&reloader->thread, NULL, read_config, reloader);
	reloader->running = !failure;
	if (failure) {
		fail(&reloader->error, REPLICA_SYSTEM, "cannot start a thread: %s",
		     strerror(failure));
		reloader->done(reloader->context, NULL, &reloader->error);
	}
}

void reloader_free(struct reloader *reloader)
{
	if (reloader->running)
		config_free(join(reloader));
	event_close(reloader->finished);
	free(reloader);
}
