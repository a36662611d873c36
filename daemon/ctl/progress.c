#include "ctl/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "ctl/session.h"

#define REDRAW_NS (200 * MILLISECOND)
enum { BAR_COLUMNS = 20, DEFAULT_COLUMNS = 80 };

static struct {
	const char *label, *unit;
	bool enabled, visible;
	uint64_t began_ns, drawn_ns;
} bar;

void progress_begin(const char *label, const char *unit)
{
	progress_clear();
	bar.label = label;
	bar.unit = unit;
	bar.enabled = isatty(STDERR_FILENO);
	bar.began_ns = bar.drawn_ns = clock_ns();
}

static void describe(FILE *line, uint64_t done, uint64_t total, double elapsed_s)
{
	(void)fputs(bar.label, line);
	double share = total ? (double)MIN(done, total) / (double)total : 0;
	if (total)
		(void)fprintf(line, " [%-*.*s] %3d%%", BAR_COLUMNS, (int)(share * BAR_COLUMNS),
			      "####################", (int)(share * 100));
	if (bar.unit)
		(void)fprintf(line, "  %" PRIu64 " %s", done, bar.unit);
	else
		(void)fprintf(line, "  %s  %s", size_text(done).text,
			      rate_text((double)done / elapsed_s).text);
	if (share > 0 && share < 1)
		(void)fprintf(
			line, "  %s left",
			duration_text((uint64_t)(elapsed_s * (1 / share - 1) + 1) * SECOND).text);
}

void progress_update(uint64_t done, uint64_t total)
{
	if (!bar.enabled || clock_ns() - bar.drawn_ns < REDRAW_NS)
		return;
	bar.drawn_ns = clock_ns();

	char text[256] = "";
	FILE *line = fmemopen(text, sizeof(text) - 1, "w");
	if (!line)
		return;
	describe(line, done, total, (double)(bar.drawn_ns - bar.began_ns) / SECOND);
	(void)fclose(line);

	struct winsize window = {0};
	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	int columns = window.ws_col ? window.ws_col : DEFAULT_COLUMNS;
	(void)fprintf(stderr, "\r%.*s\033[K", columns - 1, text);
	bar.visible = true;
}

void progress_clear(void)
{
	if (bar.visible)
		(void)fputs("\r\033[K", stderr);
	bar.visible = false;
}
