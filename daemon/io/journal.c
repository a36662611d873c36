#include "io/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/loop.h"

enum { LINE_BYTES = 2048, LIMITS = 1024, FIELDS_MAX = 7 };

struct limit {
	uint32_t topic;
	uint64_t paid_until_ns, suppressed;
};

struct journal {
	struct log log;
	bool native;
	struct limit limits[LIMITS]; /* by topic; on a collision the newer one starts afresh */
};

struct entry {
	char texts[FIELDS_MAX][LINE_BYTES + 32];
	struct iovec fields[FIELDS_MAX];
	int count;
};

static uint32_t mix_text(uint32_t hash, const char *text)
{
	return text ? crc32c(hash, text, strlen(text) + 1) : hash;
}

/* False if the line is to be left out. Otherwise tells how many like it were. */
static bool admit(struct journal *journal, struct log_fields fields, const char *format,
		  uint64_t *suppressed)
{
	uint32_t topic = mix_text(mix_text(mix_text(0, format), fields.peer), fields.disk);
	struct limit *limit = &journal->limits[topic % LIMITS];
	uint64_t now_ns = monotonic_ns();
	if (limit->topic != topic)
		*limit = (struct limit){.topic = topic};
	if (limit->paid_until_ns > now_ns + (JOURNAL_BURST_LINES - 1) * JOURNAL_LINE_INTERVAL_NS) {
		limit->suppressed++;
		return false;
	}
	limit->paid_until_ns = MAX(limit->paid_until_ns, now_ns) + JOURNAL_LINE_INTERVAL_NS;
	*suppressed = limit->suppressed;
	limit->suppressed = 0;
	return true;
}

static void add_field(struct entry *entry, const char *name, const char *value)
{
	if (!value)
		return;
	char *text = entry->texts[entry->count];
	size_t used = snprintf(text, sizeof entry->texts[0], "%s=", name);
	text_make_safe(text + used, sizeof entry->texts[0] - used, value, strlen(value));
	entry->fields[entry->count++] = (struct iovec){text, strlen(text)};
}

static void send_to_journal(enum log_level level, struct log_fields fields, const char *message)
{
	struct entry entry = {0};
	add_field(&entry, "MESSAGE", message);
	add_field(&entry, "PRIORITY", (char[]){(char)('0' + level), '\0'});
	add_field(&entry, "SYSLOG_IDENTIFIER", program_invocation_short_name);
	add_field(&entry, "REPLICAD_PEER", fields.peer);
	add_field(&entry, "REPLICAD_DISK", fields.disk);
	if (fields.block) {
		add_field(&entry, "REPLICAD_POOL", fields.block->pool);
		add_field(&entry, "REPLICAD_BLOCK", block_id_text(fields.block->id).text);
	}
	sd_journal_sendv(entry.fields, entry.count);
}

static void print_line(enum log_level level, const char *message)
{
	struct timespec now;
	struct tm parts;
	char stamp[32], safe[LINE_BYTES];
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(stamp, sizeof stamp, "%F %T", localtime_r(&now.tv_sec, &parts));
	fprintf(stderr, "%s.%03ld %s%s\n", stamp, now.tv_nsec / (long)MILLISECOND,
		level == LOG_LEVEL_ERROR     ? "error: "
		: level == LOG_LEVEL_WARNING ? "warning: "
					     : "",
		text_make_safe(safe, sizeof safe, message, strlen(message)));
}

/* Not every viewer shows fields, so a message that does not name its subject gets it added. */
static void name_subject(FILE *out, const char *message, const char *label, const char *value)
{
	if (value && !strstr(message, value))
		fprintf(out, " (%s %s)", label, value);
}

__attribute__((format(printf, 4, 0))) static void write_line(struct log *log, enum log_level level,
							     struct log_fields fields,
							     const char *format, va_list arguments)
{
	struct journal *journal = CONTAINER_OF(log, struct journal, log);
	uint64_t suppressed;
	if (!admit(journal, fields, format, &suppressed))
		return;

	char message[LINE_BYTES] = "";
	vsnprintf(message, sizeof message - 1, format, arguments);
	FILE *out = fmemopen(message, sizeof message - 1, "a");
	if (out) {
		name_subject(out, message, "peer", fields.peer);
		name_subject(out, message, "disk", fields.disk);
		if (fields.block)
			name_subject(out, message, "block", block_id_text(fields.block->id).text);
		if (suppressed)
			fprintf(out, " (and %" PRIu64 " more like it)", suppressed);
		fclose(out);
	}
	if (journal->native)
		send_to_journal(level, fields, message);
	else
		print_line(level, message);
}

/* The variable is inherited, so it counts only if it names our own standard error. */
static bool stderr_is_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[48];
	if (!stream || fstat(STDERR_FILENO, &status))
		return false;
	snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return !strcmp(stream, ours);
}

struct log *journal_open(void)
{
	struct journal *journal = NEW(struct journal);
	journal->log.write = write_line;
	journal->native = stderr_is_journal();
	return &journal->log;
}

void journal_close(struct log *log)
{
	free(CONTAINER_OF(log, struct journal, log));
}
