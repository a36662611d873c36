/* The log: to the journal, with fields, under systemd; otherwise to standard error. */
#pragma once

#include "host/log.h"

/* Lines that share a format, a peer and a disk: this many at once, then one per interval. */
enum { JOURNAL_BURST_LINES = 10 };
#define JOURNAL_LINE_INTERVAL_NS (30 * SECOND)

struct log *journal_open(void);
void journal_close(struct log *log);
