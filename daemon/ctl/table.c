#include "ctl/table.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "ctl/output.h"
#include "ctl/progress.h"

enum { COLUMNS_MAX = 16 };

struct table {
	size_t columns;
	bool right[COLUMNS_MAX];
	json_t *cells;
};

struct table *table_new(const char *headings)
{
	struct table *table = NEW(struct table);
	table->cells = json_array();
	while (*headings) {
		assert(table->columns < COLUMNS_MAX);
		bool right = *headings == '>';
		headings += right;
		size_t length = strcspn(headings, ",");
		table->right[table->columns++] = right;
		json_array_append_new(table->cells, json_stringn(headings, length));
		headings += length + (headings[length] == ',');
	}
	return table;
}

void table_cell(struct table *table, const char *format, ...)
{
	char cell[LINE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	json_array_append_new(table->cells,
			      json_string_nocheck(format_safely(cell, format, arguments)));
	va_end(arguments);
}

void table_text(struct table *table, const char *text)
{
	table_cell(table, "%s", *text ? text : "-");
}

void table_number(struct table *table, uint64_t number)
{
	table_cell(table, "%" PRIu64, number);
}

void table_size(struct table *table, uint64_t bytes)
{
	table_text(table, size_text(bytes).text);
}

void table_rate(struct table *table, double bytes_per_s)
{
	table_text(table, rate_text(bytes_per_s).text);
}

void table_duration(struct table *table, uint64_t duration_ns)
{
	table_text(table, duration_text(duration_ns).text);
}

static int character_count(const char *utf8)
{
	int count = 0;
	for (; *utf8; utf8++)
		count += (*utf8 & 0xc0) != 0x80;
	return count;
}

void table_print(struct table *table)
{
	assert(table->columns && json_array_size(table->cells) % table->columns == 0);
	int widths[COLUMNS_MAX] = {0};
	size_t index;
	json_t *cell;
	json_array_foreach (table->cells, index, cell) {
		int *width = &widths[index % table->columns];
		*width = MAX(*width, character_count(json_string_value(cell)));
	}

	progress_clear();
	json_array_foreach (table->cells, index, cell) {
		const char *text = json_string_value(cell);
		size_t column = index % table->columns;
		bool last = column + 1 == table->columns, right = table->right[column];
		int padding = widths[column] - character_count(text);
		printf("%*s%s%*s%s", right ? padding : 0, "", text, right || last ? 0 : padding, "",
		       last ? "\n" : "  ");
	}
	json_decref(table->cells);
	free(table);
}
