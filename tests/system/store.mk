test-programs: $(BUILD)/tests/system/without_io_uring
bench-programs: $(BUILD)/tests/bench/churn

$(BUILD)/tests/system/without_io_uring: %: %.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^

$(BUILD)/tests/bench/churn: %: %.o $(BUILD)/tests/bench/measure.o $(BUILD)/libreplica.a \
		$(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,libisal)
