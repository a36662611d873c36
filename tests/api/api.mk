# Programs that use libreplica as its users do. tests/system/test_api.py gives each a cluster.

API_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/api/test_*.c))

test-programs: $(API_TESTS)

$(API_TESTS): %: %.o $(BUILD)/tests/api/support.o $(BUILD)/tests/unit/runner.o \
		$(BUILD)/common.a $(BUILD)/libreplica.so
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-rpath,'$$ORIGIN/../..' -o $@ $^ $(call libs,libisal check)

$(BUILD)/tests/unit/test_library_replies: $(BUILD)/libreplica.a
