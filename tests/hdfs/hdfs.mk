# Hadoop's jars stay in Maven's cache. The build directory gets their list and the tests' classes.

HADOOP_BUILD := $(BUILD)/hadoop
MAVEN ?= mvn

.PHONY: hadoop
hadoop: $(HADOOP_BUILD)/client/Client.class $(HADOOP_BUILD)/contract/Contract.class

$(HADOOP_BUILD)/classpath: tests/hdfs/pom.xml
	@mkdir -p $(@D)
	$(MAVEN) -q -B -f $< -Dmdep.outputFile=$(abspath $@) -Dmdep.regenerateFile=true \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath

$(HADOOP_BUILD)/client/Client.class: $(wildcard tests/hdfs/java/*.java)
$(HADOOP_BUILD)/contract/Contract.class: $(wildcard tests/hdfs/contract/*.java)

$(HADOOP_BUILD)/%.class: $(HADOOP_BUILD)/classpath
	javac -J-XX:TieredStopAtLevel=1 -proc:none -d $(@D) -cp @$(HADOOP_BUILD)/classpath \
		-sourcepath $(@D) $(filter %.java,$^)

.PHONY: test-hdfs
test-hdfs: all hadoop
	$(PYTEST) --dist loadfile tests/hdfs

# The gateway's unit tests and fuzz targets run on a stand-in for libreplica.

HDFS_RIG := $(call objects,tests/hdfs/rig/*.c)
HDFS_TEST_OBJECTS := $(call objects,tests/unit/test_hdfs_*.c tests/fuzz/fuzz_hdfs_*.c)
HDFS_TESTS := $(HDFS_TEST_OBJECTS:.o=) $(addprefix $(BUILD)/fuzzer-,$(filter hdfs_%,$(FUZZ_NAMES)))

$(HDFS_RIG) $(HDFS_TEST_OBJECTS): $(HDFS_MESSAGES).h
$(BUILD)/hdfs-rig.a: $(HDFS_RIG) $(HDFS_OBJECTS)
$(HDFS_TESTS): $(BUILD)/hdfs-rig.a
$(HDFS_TESTS): private DAEMON_PACKAGES += libprotobuf-c
# It has to come before the archives that the general rules name.
$(HDFS_TESTS): private override LDFLAGS += \
	-Wl,--whole-archive $(BUILD)/hdfs-rig.a -Wl,--no-whole-archive

bench-hdfs: hadoop
