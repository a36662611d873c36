import java.io.IOException;
import java.util.*;
import java.util.concurrent.*;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream;

/** The benchmarks' workloads. Every write is synced on three nodes before it counts. */
record Load(FileSystem fs) {
    private static final int CHUNK_MIB = 4;
    private static final short REPLICAS = 3;
    private static final byte[] DATA = new byte[CHUNK_MIB << 20];

    static {
        new Random(1).nextBytes(DATA);
    }

    private FSDataOutputStream open(String name, CreateFlag... flags) throws IOException {
        Path path = new Path(name);
        return fs.create(path, null, EnumSet.of(CreateFlag.CREATE, flags), 65536, REPLICAS,
                fs.getDefaultBlockSize(path), null);
    }

    private static void put(FSDataOutputStream out, int bytes) throws IOException {
        out.write(DATA, 0, bytes);
        out.hsync();
        if (((HdfsDataOutputStream) out).getCurrentBlockReplication() != REPLICAS)
            throw new IOException("a replica was left behind");
    }

    /** Returns the seconds taken. hsync reaches only the last block, hence SYNC_BLOCK. */
    double bulk(String name, int mib) throws IOException {
        long begin = System.nanoTime();
        try (FSDataOutputStream out = open(name, CreateFlag.SYNC_BLOCK)) {
            for (int i = 1; i < mib / CHUNK_MIB; i++) out.write(DATA);
            put(out, DATA.length);
        }
        return (System.nanoTime() - begin) / 1e9;
    }

    /** Each stream writes and syncs, again and again: to a new file each time, or to its own. */
    Map<String, Double> small(boolean create, String directory, int bytes, int streams, double seconds)
            throws Exception {
        List<FSDataOutputStream> files = new ArrayList<>();
        for (int i = 0; !create && i < streams; i++) {
            files.add(open(directory + "/" + i));
            put(files.get(i), bytes);
        }
        List<Long> tookNs = Collections.synchronizedList(new ArrayList<>());
        List<Callable<Void>> tasks = new ArrayList<>();
        long begin = System.nanoTime(), deadline = begin + (long) (seconds * 1e9);
        for (int i = 0; i < streams; i++) {
            int stream = i;
            tasks.add(() -> {
                for (long start, op = 0; (start = System.nanoTime()) < deadline; op++) {
                    FSDataOutputStream out =
                            create ? open(directory + "/" + stream + "." + op) : files.get(stream);
                    put(out, bytes);
                    if (create) out.close();
                    tookNs.add(System.nanoTime() - start);
                }
                return null;
            });
        }
        ExecutorService pool = Executors.newCachedThreadPool();
        List<Future<Void>> results = pool.invokeAll(tasks);
        double elapsed = (System.nanoTime() - begin) / 1e9;
        pool.shutdown();
        for (Future<Void> result : results) result.get();
        for (FSDataOutputStream out : files) out.close();
        Collections.sort(tookNs);
        int ops = tookNs.size();
        return Map.of("ops_per_s", ops / elapsed, "p50_us", tookNs.get(ops / 2) / 1e3,
                "p99_us", tookNs.get((int) (ops * 0.99)) / 1e3);
    }
}
