# libreplica, shared and static. Both export only what replica.h declares.

OBJCOPY ?= objcopy
LIBRARY_OBJECTS := $(call objects,common/libreplica/*.c)

all: $(BUILD)/libreplica.a $(BUILD)/libreplica.so

# One object with the shared code inside and its names made local, so that none clashes with a user's.
$(BUILD)/libreplica.o: $(LIBRARY_OBJECTS) $(BUILD)/common.a
	$(LD) -r -o $@ $^
	$(OBJCOPY) --localize-hidden $@

$(BUILD)/libreplica.a: $(BUILD)/libreplica.o

$(BUILD)/libreplica.so.$(VERSION): $(BUILD)/libreplica.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,libreplica.so.0 -Wl,--as-needed -o $@ $^ \
		$(call libs,libisal)

$(BUILD)/libreplica.so: $(BUILD)/libreplica.so.$(VERSION)
	ln -sf $(<F) $@.0
	ln -sf $(<F) $@
