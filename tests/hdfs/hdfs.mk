# Hadoop's jars stay in Maven's cache. The build directory gets their list and the tests' classes.

HADOOP_BUILD := $(BUILD)/hadoop
MAVEN ?= mvn

.PHONY: hadoop
hadoop: $(HADOOP_BUILD)/client/Client.class

$(HADOOP_BUILD)/classpath: tests/hdfs/pom.xml
	@mkdir -p $(@D)
	$(MAVEN) -q -B -f $< -Dmdep.outputFile=$(abspath $@) -Dmdep.regenerateFile=true \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath

$(HADOOP_BUILD)/client/Client.class: $(wildcard tests/hdfs/java/*.java) $(HADOOP_BUILD)/classpath
	javac -J-XX:TieredStopAtLevel=1 -proc:none -d $(@D) -cp @$(HADOOP_BUILD)/classpath \
		$(filter %.java,$^)
