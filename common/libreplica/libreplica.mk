# libreplica, shared and static. Both export only what replica.h declares.

OBJCOPY ?= objcopy
LIBRARY_OBJECTS := $(call objects,common/libreplica/*.c)

all: $(BUILD)/libreplica.a $(BUILD)/libreplica.so

# Lets the linker leave out what the library never calls, such as allocations that abort.
$(COMMON_OBJECTS): PROJECT_FLAGS += -ffunction-sections

# One object with the shared code inside and its names made local, so that none clashes with a user's.
$(BUILD)/libreplica.o: $(LIBRARY_OBJECTS) $(BUILD)/common.a
	$(LD) -r -o $@ $^
	$(OBJCOPY) --localize-hidden $@

$(BUILD)/libreplica.a: $(BUILD)/libreplica.o

$(BUILD)/libreplica.so.$(VERSION): $(BUILD)/libreplica.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,libreplica.so.0 -Wl,--as-needed,--gc-sections \
		-o $@ $^ $(call libs,libisal)

$(BUILD)/libreplica.so: $(BUILD)/libreplica.so.$(VERSION)
	ln -sf $(<F) $@.0
	ln -sf $(<F) $@
