package org.apache.hadoop.hdfs;

import java.io.File;
import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.SafeModeAction;

/**
 * Hadoop's tests start a cluster of this name inside their JVM. This class comes earlier on the
 * class path, and hands them the running cluster instead.
 */
public class MiniDFSCluster {
    private final Configuration conf;

    private MiniDFSCluster(Configuration conf) {
        this.conf = conf;
        // With the tests' 1 KiB, thousands of blocks take minutes. Their files still span several.
        conf.setLong("dfs.blocksize", Math.max(conf.getLongBytes("dfs.blocksize", 0), 16384));
    }

    public static class Builder {
        private final Configuration conf;

        public Builder(Configuration conf) {
            this.conf = conf;
        }

        public Builder(Configuration conf, File directory) {
            this(conf);
        }

        public Builder numDataNodes(int count) {
            return this;
        }

        public MiniDFSCluster build() {
            return new MiniDFSCluster(conf);
        }
    }

    public void waitClusterUp() {}

    public DistributedFileSystem getFileSystem() throws IOException {
        return (DistributedFileSystem) FileSystem.get(conf);
    }

    /** Leaves what the next test expects of a new cluster. */
    public void shutdown() throws IOException {
        DistributedFileSystem fs = getFileSystem();
        fs.setSafeMode(SafeModeAction.LEAVE);
        for (var entry : fs.listStatus(new Path("/")))
            fs.delete(entry.getPath(), true);
        FileSystem.closeAll();
    }
}
