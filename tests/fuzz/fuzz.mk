# A fuzz target is built twice: as a test that replays its corpus, and by `make fuzz-NAME` with
# libFuzzer, which then runs for FUZZ_SECONDS and keeps new inputs and findings in $(FUZZ_BUILD).

FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_TESTS := $(FUZZ_NAMES:%=$(BUILD)/tests/fuzz/fuzz_%)
FUZZ_ARCHIVES := $(BUILD)/model.a $(BUILD)/io.a $(BUILD)/core.a $(BUILD)/common.a
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600

test-programs: $(FUZZ_TESTS)

$(FUZZ_TESTS): %: %.o $(BUILD)/tests/fuzz/replay.o $(BUILD)/tests/unit/runner.o $(FUZZ_ARCHIVES)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,$(DAEMON_PACKAGES) check)

$(BUILD)/fuzzer-%: $(BUILD)/tests/fuzz/fuzz_%.o $(FUZZ_ARCHIVES)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer -o $@ $^ $(call libs,$(DAEMON_PACKAGES) check)

.PHONY: $(FUZZ_NAMES:%=fuzz-%)
$(FUZZ_NAMES:%=fuzz-%): fuzz-%:
	$(MAKE) BUILD=$(FUZZ_BUILD) CC='$(FUZZ_CC)' $(FUZZ_BUILD)/fuzzer-$* \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all'
	mkdir -p $(FUZZ_BUILD)/corpus/$*
	$(FUZZ_BUILD)/fuzzer-$* -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(FUZZ_BUILD)/$*- \
		$(FUZZ_FLAGS) $(FUZZ_BUILD)/corpus/$* tests/fuzz/corpus/$*
