# replicad-hdfs. It reaches the daemon through libreplica, and borrows only plumbing from io.a.

HDFS_PACKAGES := libprotobuf-c libevent libisal libcrypto inih libsystemd
HDFS_MESSAGES := $(BUILD)/generated/hdfs/hadoop.pb-c
HDFS_OBJECTS := $(filter-out %/main.o,$(call objects,daemon/hdfs/*.c)) $(HDFS_MESSAGES).o
PROJECT_FLAGS += -isystem $(BUILD)/generated

all: $(BUILD)/replicad-hdfs

$(HDFS_MESSAGES).c $(HDFS_MESSAGES).h &: daemon/hdfs/hadoop.proto
	@mkdir -p $(BUILD)/generated
	protoc-c --proto_path=daemon --c_out=$(BUILD)/generated $<

$(HDFS_MESSAGES).o: $(HDFS_MESSAGES).c
	$(CC) $(PROJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -fPIC -c -o $@ $<

$(HDFS_OBJECTS) $(BUILD)/daemon/hdfs/main.o: $(HDFS_MESSAGES).h
$(BUILD)/hdfs.a: $(HDFS_OBJECTS)

$(BUILD)/replicad-hdfs: $(BUILD)/daemon/hdfs/main.o $(BUILD)/hdfs.a $(BUILD)/libreplica.a \
		$(BUILD)/io.a $(BUILD)/daemon/host/log.o $(BUILD)/common.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(call libs,$(HDFS_PACKAGES))
