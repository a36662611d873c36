/* replicactl top: the figures of each interval, redrawn in place on a terminal. */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "ctl/figures.h"
#include "ctl/health.h"
#include "ctl/output.h"
#include "ctl/session.h"

#define SHORTEST_INTERVAL_NS (10 * MILLISECOND)

struct sample {
	json_t *status; /* NULL while the daemon is away */
	uint64_t taken_ns;
	struct replica_result result;
};

static void take_sample(const struct call *call, struct sample *sample)
{
	sample->status = try_to_ask(call, "status", NULL, &sample->result);
	sample->taken_ns = clock_ns();
}

static void print_frame(const struct call *call, const struct sample *now,
			const struct sample *before)
{
	if (!now->status) {
		complain(now->result.code, "%s", now->result.message);
		return;
	}
	/* A daemon that has restarted has begun its counts again. */
	bool continuous = json_equal(status_part(now->status, "host", "pid"),
				     status_part(before->status, "host", "pid"));
	json_t *figures = figures_of(now->status, continuous ? before->status : now->status,
				     (double)(now->taken_ns - before->taken_ns) / SECOND);
	if (call->json) {
		print_json(figures);
		return;
	}
	json_t *warnings = warnings_of(now->status);
	print_headline(now->status, warnings);
	putchar('\n');
	print_figures(figures);
	putchar('\n');
	json_decref(warnings);
	json_decref(figures);
}

/* Draws off screen first, to cut the frame to the window and to show it without flicker. */
static void redraw(const struct call *call, const struct sample *now, const struct sample *before)
{
	char *frame = NULL;
	size_t length = 0;
	FILE *screen = stdout, *errors = stderr, *memory = open_memstream(&frame, &length);
	if (!memory)
		die(REPLICA_SYSTEM, "out of memory");
	stdout = stderr = memory;
	print_frame(call, now, before);
	stdout = screen;
	stderr = errors;
	(void)fclose(memory);

	struct winsize window = {0};
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	printf("\033[H\033[?7l");
	char *rest = frame;
	for (unsigned row = 1; rest && row != window.ws_row; row++)
		printf("%s\033[K\n", strsep(&rest, "\n"));
	printf("\033[J\033[?7h");
	free(frame);
}

static enum exit_code top(struct call *call)
{
	uint64_t interval_ns = flag_duration_ns(call, "interval", SECOND);
	if (interval_ns < SHORTEST_INTERVAL_NS)
		die(REPLICA_INVALID, "--interval is at least 10ms");
	uint64_t frames = flag_number(call, "count", UINT64_MAX);
	bool in_place = !call->json && isatty(STDOUT_FILENO);

	struct sample before, now;
	take_sample(call, &before);
	die_if_failed(&before.result);
	catch_interrupts(call->replica);
	for (uint64_t frame = 0; frame < frames; frame++) {
		if (!sleep_ns(frame || !in_place ? interval_ns : MIN(interval_ns, SECOND / 4)))
			break;
		take_sample(call, &now);
		if (!interrupted())
			(in_place ? redraw : print_frame)(call, &now, &before);
		flush_output();
		json_decref(before.status);
		before = now;
	}
	json_decref(before.status);
	return EXIT_OK;
}

COMMAND(top) = {
	.name = "top",
	.group = GROUP_WATCHING,
	.summary = "watch peers, disks, rates and latency live",
	.details = "Ctrl-C ends it. With --json it prints one object a line.",
	.flags = {{"interval", "DURATION", "between frames (1s)"},
		  {"count", "N", "stop after this many frames"}},
	.run = top,
};
