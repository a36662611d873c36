/* Without compaction the log only grows, so writers never wait for it. */
#include "store/internal.h"

void upkeep_start(struct volume *volume UNUSED)
{
}
uint64_t upkeep_poll(struct volume *volume UNUSED)
{
	return NEVER;
}
bool upkeep_admits(struct volume *volume UNUSED, size_t bytes UNUSED)
{
	return true;
}
void upkeep_describe(const struct volume *volume UNUSED, json_t *disk UNUSED)
{
}
void upkeep_free(struct volume *volume UNUSED)
{
}
void store_scrub_now(struct store *store UNUSED)
{
}
