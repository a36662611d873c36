# test_chaos.c plants its bugs by standing between the core and these functions.
CHAOS_WRAPPED := store_write_barrier replicate_bury store_lookup store_write_open weigh_reports \
	world_fail
$(BUILD)/tests/sim/test_chaos: private override LDFLAGS += $(CHAOS_WRAPPED:%=-Wl,--wrap=%)
