import com.google.gson.Gson;
import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.net.Socket;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.*;
import org.apache.hadoop.hdfs.protocol.*;
import org.apache.hadoop.hdfs.protocol.datatransfer.Sender;
import org.apache.hadoop.hdfs.protocol.proto.DataTransferProtos.BlockOpResponseProto;
import org.apache.hadoop.hdfs.server.balancer.KeyManager;
import org.apache.hadoop.hdfs.server.datanode.CachingStrategy;
import org.apache.hadoop.hdfs.server.protocol.NamenodeProtocol;
import org.apache.hadoop.hdfs.tools.*;
import org.apache.hadoop.util.*;

/**
 * Hadoop's own client and tools in one warm JVM. Each line of input is a JSON array: the name of a
 * method here, then its arguments. Each answer is a line with a "value" or an "error".
 */
public class Client {
    private final Map<String, FSDataOutputStream> writers = new HashMap<>();
    private final DistributedFileSystem fs =
            (DistributedFileSystem) FileSystem.newInstance(new HdfsConfiguration());

    Client() throws IOException {}

    private static Tool toolNamed(String name, Configuration conf, PrintStream out) throws Exception {
        switch (name) {
            case "dfs": return new FsShell();
            case "dfsadmin": return new DFSAdmin();
            case "haadmin": return new DFSHAAdmin();
            case "ec": return new ECAdmin(conf);
            case "fsck": return new DFSck(conf, out);
            case "balancer":
                var hidden = Class.forName("org.apache.hadoop.hdfs.server.balancer.Balancer$Cli")
                        .getDeclaredConstructor();
                hidden.setAccessible(true);
                return (Tool) hidden.newInstance();
            default: throw new IllegalArgumentException(name);
        }
    }

    /** What `hdfs TOOL ARGUMENTS` runs. */
    public Object tool(String[] a) throws Exception {
        ByteArrayOutputStream output = new ByteArrayOutputStream(), errors = new ByteArrayOutputStream();
        PrintStream log = System.err;
        System.setOut(new PrintStream(output, true));
        System.setErr(new PrintStream(errors, true));
        try {
            Configuration conf = new HdfsConfiguration();
            conf.setBoolean("fs.hdfs.impl.disable.cache", true); // or -D would reach no client
            int code = ToolRunner.run(conf, toolNamed(a[0], conf, System.out),
                    Arrays.copyOfRange(a, 1, a.length));
            return List.of(code, Base64.getEncoder().encodeToString(output.toByteArray()),
                    errors.toString());
        } finally {
            System.setOut(log);
            System.setErr(log);
        }
    }

    /** PATH REPLICATION BLOCK_BYTES */
    public void create(String[] a) throws IOException {
        writers.put(a[0], fs.create(new Path(a[0]), true, 65536, Short.parseShort(a[1]),
                Long.parseLong(a[2])));
    }

    /** PATH: with one copy, on another host. */
    public void createAwayFromClient(String[] a) throws IOException {
        writers.put(a[0], fs.createFile(new Path(a[0])).replication((short) 1).noLocalWrite().build());
    }

    public void append(String[] a) throws IOException {
        writers.put(a[0], fs.append(new Path(a[0])));
    }

    /** PATH BASE64 */
    public void write(String[] a) throws IOException {
        writers.get(a[0]).write(Base64.getDecoder().decode(a[1]));
    }

    public void hflush(String[] a) throws IOException {
        writers.get(a[0]).hflush();
    }

    public void hsync(String[] a) throws IOException {
        writers.get(a[0]).hsync();
    }

    public void close(String[] a) throws IOException {
        writers.remove(a[0]).close();
    }

    private static List<String> addresses(DatanodeInfo[] nodes) {
        return Arrays.stream(nodes).map(DatanodeInfo::getIpAddr).toList();
    }

    public Object pipeline(String[] a) {
        return addresses(((DFSOutputStream) writers.get(a[0]).getWrappedStream()).getPipeline());
    }

    /** PATH OFFSET LENGTH */
    public Object pread(String[] a) throws IOException {
        try (FSDataInputStream in = fs.open(new Path(a[0]))) {
            byte[] bytes = new byte[Integer.parseInt(a[2])];
            in.readFully(Long.parseLong(a[1]), bytes);
            return Base64.getEncoder().encodeToString(bytes);
        }
    }

    /** PATH LENGTH: of the file's first bytes. */
    public Object checksum(String[] a) throws IOException {
        return fs.getFileChecksum(new Path(a[0]), Long.parseLong(a[1])).toString();
    }

    private static String statusFrom(Socket socket) throws IOException {
        String status = BlockOpResponseProto.parseDelimitedFrom(socket.getInputStream()).getStatus().name();
        return status.equals("IN_PROGRESS") ? statusFrom(socket) : status;
    }

    /** PATH BLOCK OTHER: the status of a read of one block of the file, with another's token. */
    public Object readWithTokenOf(String[] a) throws IOException {
        LocatedBlocks blocks = fs.getClient().getLocatedBlocks(a[0], 0);
        LocatedBlock block = blocks.get(Integer.parseInt(a[1]));
        DatanodeInfo node = block.getLocations()[0];
        try (Socket socket = new Socket(node.getIpAddr(), node.getXferPort())) {
            new Sender(new DataOutputStream(socket.getOutputStream())).readBlock(block.getBlock(),
                    blocks.get(Integer.parseInt(a[2])).getBlockToken(), "test", 0, 1, true,
                    CachingStrategy.newDefaultStrategy());
            return statusFrom(socket);
        }
    }

    /** transfer|replace PATH FROM TO: has the file's first block copied, and returns the status. */
    public Object copyBlock(String[] a) throws IOException {
        ExtendedBlock block = fs.getClient().getLocatedBlocks(a[1], 0).get(0).getBlock();
        Map<String, DatanodeInfo> nodes = new HashMap<>();
        for (DatanodeInfo node : fs.getDataNodeStats()) nodes.put(node.getIpAddr(), node);
        DatanodeInfo from = nodes.get(a[2]), to = nodes.get(a[3]);
        StorageType[] disk = {StorageType.DISK};
        var namenode = NameNodeProxies.createProxy(fs.getConf(), fs.getUri(), NamenodeProtocol.class);
        var token = new KeyManager(block.getBlockPoolId(), namenode.getProxy(), false, fs.getConf())
                .getAccessToken(block, disk, new String[0]);
        boolean pushes = a[0].equals("transfer");
        DatanodeInfo asked = pushes ? from : to;
        try (Socket socket = new Socket(asked.getIpAddr(), asked.getXferPort())) {
            Sender sender = new Sender(new DataOutputStream(socket.getOutputStream()));
            if (pushes)
                sender.transferBlock(block, token, "test", new DatanodeInfo[] {to}, disk, new String[0]);
            else
                sender.replaceBlock(block, disk[0], token, from.getDatanodeUuid(), from, null);
            return statusFrom(socket);
        }
    }

    public Object recoverLease(String[] a) throws IOException {
        return fs.recoverLease(new Path(a[0]));
    }

    public Object isFileClosed(String[] a) throws IOException {
        return fs.isFileClosed(new Path(a[0]));
    }

    public Object blocks(String[] a) throws IOException {
        return fs.getClient().getLocatedBlocks(a[0], 0, Long.MAX_VALUE / 2).getLocatedBlocks().stream()
                .map(block -> Map.of("id", block.getBlock().getBlockId(),
                        "stamp", block.getBlock().getGenerationStamp(), "length", block.getBlockSize(),
                        "pool", block.getBlock().getBlockPoolId(), "nodes", addresses(block.getLocations())))
                .toList();
    }

    /** The live DataNodes, by address. */
    public Object nodes(String[] a) throws IOException {
        Map<String, Object> nodes = new TreeMap<>();
        for (DatanodeInfo node : fs.getDataNodeStats(HdfsConstants.DatanodeReportType.LIVE))
            nodes.put(node.getIpAddr(), Map.of("capacity", node.getCapacity(), "used", node.getDfsUsed(),
                    "blocks", node.getNumBlocks(), "reported_ms", node.getLastBlockReportTime(),
                    "heard_ms", node.getLastUpdate(), "state", node.getAdminState().name()));
        return nodes;
    }

    /** PATH MIB */
    public Object bulk(String[] a) throws Exception {
        return new Load(fs).bulk(a[0], Integer.parseInt(a[1]));
    }

    /** create|append DIRECTORY BYTES STREAMS SECONDS */
    public Object small(String[] a) throws Exception {
        return new Load(fs).small(a[0].equals("create"), a[1], Integer.parseInt(a[2]),
                Integer.parseInt(a[3]), Double.parseDouble(a[4]));
    }

    public static void main(String[] arguments) throws Exception {
        PrintStream answers = System.out;
        System.setOut(System.err);
        Gson json = new Gson();
        Client client = new Client();
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            String[] words = json.fromJson(line, String[].class);
            Map<String, Object> answer = new HashMap<>();
            try {
                answer.put("value", Client.class.getMethod(words[0], String[].class)
                        .invoke(client, (Object) Arrays.copyOfRange(words, 1, words.length)));
            } catch (InvocationTargetException failure) {
                answer.put("error", StringUtils.stringifyException(failure.getCause()));
            }
            answers.println(json.toJson(answer));
        }
        Runtime.getRuntime().halt(0);
    }
}
