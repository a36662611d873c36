VERSION := 0.1.0
BUILD ?= build
PREFIX ?= /usr/local

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla
CORE_PACKAGES := libisal libcrypto libgcrypt liblz4 jansson
DAEMON_PACKAGES := $(CORE_PACKAGES) libssl libevent libevent_openssl liburing inih libsystemd

PROJECT_FLAGS := -std=gnu11 -D_GNU_SOURCE -DREPLICAD_VERSION='"$(VERSION)"' -Icommon -Idaemon -Itests \
	$(WARNINGS) $(shell pkg-config --cflags $(DAEMON_PACKAGES))
libs = $(shell pkg-config --libs $(1)) -lJudy -lm
objects = $(patsubst %.c,$(BUILD)/%.o,$(wildcard $(1)))

CORE_OBJECTS := $(call objects,daemon/node.c daemon/host/*.c daemon/rmp/*.c daemon/store/*.c \
	daemon/replicate/*.c daemon/cluster/*.c daemon/share/*.c)
COMMON_OBJECTS := $(call objects,common/base/*.c common/wire/*.c)
IO_OBJECTS := $(call objects,daemon/io/*.c)
MODEL_OBJECTS := $(call objects,tests/sim/model/*.c)

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
SIM_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/sim/test_*.c))

.PHONY: all test-programs clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/replicad

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PROJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -MMD -MP -c -o $@ $<

$(BUILD)/%.a:
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/common.a: $(COMMON_OBJECTS)
$(BUILD)/core.a: $(CORE_OBJECTS)
$(BUILD)/io.a: $(IO_OBJECTS)
$(BUILD)/model.a: $(MODEL_OBJECTS)

# The daemon

$(BUILD)/replicad: $(BUILD)/daemon/main.o $(BUILD)/io.a $(BUILD)/core.a $(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,$(DAEMON_PACKAGES))

# Tests

test-programs: $(UNIT_TESTS) $(SIM_TESTS)

$(UNIT_TESTS): %: %.o $(BUILD)/tests/unit/runner.o $(BUILD)/io.a $(BUILD)/core.a $(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,$(DAEMON_PACKAGES) check)

$(SIM_TESTS): %: %.o $(BUILD)/tests/unit/runner.o $(BUILD)/model.a $(BUILD)/core.a $(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,$(CORE_PACKAGES) check)

# Each of the other products, and installation, has its rules beside its files.
include $(sort $(wildcard common/*/*.mk)) $(sort $(wildcard */*.mk daemon/*/*.mk tests/*/*.mk))

clean:
	$(RM) -r $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
