/* One slow node among six, from a new cluster's first write on. Slow links keep it cheap. */
#include <stdio.h>

#include "sim/model/call.h"
#include "sim/model/workload.h"
#include "store/store.h"
#include "unit/runner.h"

#define LINK_BYTES_PER_S UINT64_C(25000000)
#define BLOCK_BYTES (256 * KIB)
#define RUN_NS (3 * SECOND)

enum { MACHINES = 6 };
enum flaw { NO_FLAW, SLOW_LINK, SLOW_DISK };

/* n6 is the nearest neighbour of n5, and the farthest of n2. */
static const struct workload loads[] = {{0x10, 1, BLOCK_BYTES},
					{0x10, 8, BLOCK_BYTES},
					{0x03, 8, BLOCK_BYTES},
					{0x18, 8, BLOCK_BYTES},
					{0x1f, 8, BLOCK_BYTES}};

static struct fleet *new_fleet(uint64_t seed, enum flaw flaw)
{
	struct fleet *fleet =
		fleet_new(seed, (struct fleet_options){.machines = MACHINES - 1,
						       .port = {.bits_per_s = 8 * LINK_BYTES_PER_S,
								.buffer_bytes = 256 * KIB}});
	if (flaw == NO_FLAW)
		return fleet;
	struct machine *slow = fleet_add(fleet);
	if (flaw == SLOW_LINK)
		port_shape(slow->port)->bits_per_s /= 10;
	else
		slow->disks.drives[0]->profile.bytes_per_s = LINK_BYTES_PER_S / 10;
	fleet_reload(fleet);
	machine_start(slow);
	fleet_settle(fleet, 10 * SECOND);
	return fleet;
}

static unsigned stored_beside(uint64_t seed, enum flaw flaw, struct workload load)
{
	struct fleet *fleet = new_fleet(seed, flaw);
	unsigned stored = write_for(fleet, load, RUN_NS);
	fleet_free(fleet);
	return stored;
}

START_TEST(the_others_keep_nine_tenths_of_their_rate)
{
	struct workload load = loads[_i % COUNT_OF(loads)];
	unsigned without = stored_beside(_i, NO_FLAW, load);
	unsigned by_link = stored_beside(_i, SLOW_LINK, load),
		 by_disk = stored_beside(_i, SLOW_DISK, load);
	printf("writers %#04x, %u deep: %u blocks; %u beside a slow link, %u beside a slow disk\n",
	       load.writers, load.depth, without, by_link, by_disk);
	fflush(stdout);
	ck_assert_uint_ge(10 * MIN(by_link, by_disk), 9 * without);
}

static uint64_t blocks_on_n6(struct fleet *fleet)
{
	return store_load(fleet->machines[MACHINES - 1].core->store).block_count;
}

START_TEST(a_slow_link_is_avoided_before_it_has_held_anything_up)
{
	struct fleet *fleet = new_fleet(1, SLOW_LINK);
	for (int i = 0; i < 20; i++)
		must_write(&fleet->machines[4], managed_write(), i, 64 * KIB);
	ck_assert_uint_eq(blocks_on_n6(fleet), 0);
	fleet_free(fleet);
}

START_TEST(a_slow_disk_is_tried_again_with_one_write)
{
	struct fleet *fleet = new_fleet(1, SLOW_DISK);
	write_for(fleet, loads[1], SECOND);
	uint64_t at_first = blocks_on_n6(fleet);
	write_for(fleet, loads[1], 6 * SECOND);
	ck_assert_uint_eq(blocks_on_n6(fleet), at_first + 1);
	fleet_free(fleet);
}

START_TEST(a_disk_that_has_recovered_is_used_again)
{
	struct fleet *fleet = new_fleet(1, SLOW_DISK);
	write_for(fleet, loads[0], 2 * SECOND);
	uint64_t while_slow = blocks_on_n6(fleet);
	ck_assert_uint_le(while_slow, 3);
	fleet->machines[MACHINES - 1].disks.drives[0]->profile = DRIVE_SSD(GIB);
	world_run(&fleet->world, 10 * SECOND);
	unsigned stored = write_for(fleet, loads[0], SECOND);
	ck_assert_uint_gt(blocks_on_n6(fleet) - while_slow, stored / 4);
	fleet_free(fleet);
}

START_TEST(a_link_in_doubt_is_not_probed_beside_a_load)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct machine *writer = &fleet->machines[0], *slow = &fleet->machines[1];
	port_shape(slow->port)->bits_per_s /= 8;
	machine_start_blank(slow);
	fleet_settle(fleet, 10 * SECOND);
	port_shape(writer->port)->bits_per_s /= 12;
	uint64_t probes = machine_counter(slow, "share", "link_probes");
	write_for(fleet, (struct workload){1, 4, BLOCK_BYTES}, 6 * SECOND);
	ck_assert_uint_eq(machine_counter(slow, "share", "link_probes"), probes);
	world_run(&fleet->world, 60 * SECOND);
	ck_assert_uint_gt(machine_counter(slow, "share", "link_probes"), probes);
	fleet_free(fleet);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests, a_link_in_doubt_is_not_probed_beside_a_load);
	add_seeded_test(tests, the_others_keep_nine_tenths_of_their_rate, COUNT_OF(loads));
	tcase_add_test(tests, a_slow_link_is_avoided_before_it_has_held_anything_up);
	tcase_add_test(tests, a_slow_disk_is_tried_again_with_one_write);
	tcase_add_test(tests, a_disk_that_has_recovered_is_used_again);
}
