/* Aligned columns. */
#pragma once

#include "base/units.h"

struct table;

/* Headings apart by commas; one that starts with > aligns its column right: "NODE,>USED". */
struct table *table_new(const char *headings);
/* Cells fill rows from left to right. */
void table_cell(struct table *table, const char *format, ...) PRINTF_LIKE(2);
void table_text(struct table *table, const char *text); /* an empty one shows as - */
void table_number(struct table *table, uint64_t number);
void table_size(struct table *table, uint64_t bytes);
void table_rate(struct table *table, double bytes_per_s);
void table_duration(struct table *table, uint64_t duration_ns);
/* Frees it too. */
void table_print(struct table *table);
