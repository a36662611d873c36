# `make bench` runs every tests/bench/bench_*.py, and `make bench-NAME` one, with BENCH_FLAGS.

BENCHMARKS := $(patsubst tests/bench/bench_%.py,bench-%,$(wildcard tests/bench/bench_*.py))
BENCH_PROGRAMS := $(addprefix $(BUILD)/tests/bench/,load-files load-replica operations)
BENCH_PYTHON = BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON)

ifneq ($(wildcard /usr/include/rados/librados.h),)
BENCH_PROGRAMS += $(BUILD)/tests/bench/load-rados
endif

.PHONY: bench bench-programs performance-page $(BENCHMARKS)

# One at a time, even under -j, and on past a benchmark that misses its target.
bench:
	$(MAKE) -j1 -k $(BENCHMARKS)

bench-programs: $(BENCH_PROGRAMS)

$(BENCHMARKS): bench-%: all bench-programs
	$(BENCH_PYTHON) tests/bench/bench_$*.py $(BENCH_FLAGS)

# Rewrites the manual's tables from the latest results in $(BUILD)/bench.
performance-page:
	$(BENCH_PYTHON) -m bench.page man/replicad-performance.7.md

$(BUILD)/tests/bench/load-rados: LOAD_LIBS := -lrados

$(BUILD)/tests/bench/load-%: $(BUILD)/tests/bench/load.o $(BUILD)/tests/bench/load_%.o \
		$(BUILD)/tests/bench/measure.o $(BUILD)/libreplica.a $(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LOAD_LIBS) $(call libs,libisal)

$(BUILD)/tests/bench/operations: %: %.o $(BUILD)/tests/bench/measure.o $(BUILD)/libreplica.a \
		$(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,libisal)
