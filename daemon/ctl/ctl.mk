all: $(BUILD)/replicactl

$(BUILD)/replicactl: $(call objects,daemon/ctl/*.c) $(BUILD)/libreplica.a $(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,libisal jansson)
