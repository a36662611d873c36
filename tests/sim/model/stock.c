#include "sim/model/stock.h"

#include "base/memory.h"

enum { WRITES_AT_ONCE = 16 };

struct stock *stock_new(struct fleet *fleet, size_t block_bytes)
{
	struct stock *stock = NEW(struct stock);
	stock->fleet = fleet;
	stock->block_bytes = block_bytes;
	return stock;
}

void stock_free(struct stock *stock)
{
	fleet_free(stock->fleet);
	free(stock);
}

static struct machine *writer_in_turn(struct fleet *fleet, size_t turn)
{
	while (!fleet->machines[turn % fleet->count].ready)
		turn++;
	return &fleet->machines[turn % fleet->count];
}

void stock_add(struct stock *stock, struct machine *writer, const struct node_set *nodes,
	       size_t count)
{
	struct write_request request = managed_write();
	if (nodes)
		request.nodes = *nodes;
	struct call *calls = must_alloc(WRITES_AT_ONCE * sizeof *calls);
	for (size_t end = stock->count + count; stock->count < end;) {
		size_t batch = MIN(end - stock->count, WRITES_AT_ONCE);
		for (size_t i = 0; i < batch; i++) {
			size_t number = stock->count + i;
			call_write(&calls[i], writer ?: writer_in_turn(stock->fleet, number),
				   &request);
			call_append(&calls[i], number, stock->block_bytes);
			call_barrier(&calls[i], WRITE_COMMIT);
		}
		for (size_t i = 0; i < batch; i++) {
			EXPECT(&stock->fleet->world, call_wait(&calls[i]) == REPLICA_OK, "%s",
			       calls[i].outcome.error.text);
			stock->keys[stock->count++] = calls[i].outcome.key;
		}
	}
	free(calls);
}

struct machine *node(const struct stock *stock, size_t number)
{
	return &stock->fleet->machines[number - 1];
}

struct node_set set_of(const struct stock *stock, size_t a, size_t b, size_t c)
{
	return (struct node_set){3, {node(stock, a)->id, node(stock, b)->id, node(stock, c)->id}};
}

size_t stock_held_by(const struct stock *stock, const struct machine *machine)
{
	size_t held = 0;
	for (size_t i = 0; i < stock->count; i++)
		held += machine_lookup(machine, &stock->keys[i]).state == COPY_SEALED;
	return held;
}

struct node_set holders_of(struct fleet *fleet, const struct block_key *key)
{
	struct node_set holders = {0};
	FOR_EACH_MACHINE (machine, fleet)
		if (machine_lookup(machine, key).state != COPY_ABSENT)
			node_set_add(&holders, machine->id);
	return holders;
}

bool stock_is_whole(const struct stock *stock, size_t copies)
{
	for (size_t i = 0; i < stock->count; i++) {
		struct node_set holders = holders_of(stock->fleet, &stock->keys[i]);
		if (holders.count != copies)
			return false;
		for (size_t k = 0; k < holders.count; k++) {
			struct block_info copy = machine_lookup(
				fleet_find(stock->fleet, holders.nodes[k]), &stock->keys[i]);
			if (copy.state != COPY_SEALED || copy.leaving || copy.damaged ||
			    !node_set_equal(&copy.replicas, &holders))
				return false;
		}
	}
	return true;
}

void stock_wait_whole(const struct stock *stock, size_t copies, uint64_t limit_ns)
{
	struct world *world = &stock->fleet->world;
	for (uint64_t until_ns = world->now_ns + limit_ns; !stock_is_whole(stock, copies);) {
		EXPECT(world, world->now_ns < until_ns, "the blocks never have %zu copies", copies);
		world_run(world, 20 * MILLISECOND);
	}
	for (size_t i = 0; i < stock->count; i++)
		FOR_EACH_MACHINE (machine, stock->fleet)
			if (machine_lookup(machine, &stock->keys[i]).state != COPY_ABSENT)
				must_read(machine, &stock->keys[i], i, stock->block_bytes);
	EXPECT(world, stock_is_whole(stock, copies), "reading found damage");
}

uint64_t fleet_counter(struct fleet *fleet, const char *name)
{
	uint64_t sum = 0;
	FOR_EACH_MACHINE (machine, fleet)
		if (machine->ready)
			sum += machine_counter(machine, "cluster", name);
	return sum;
}
