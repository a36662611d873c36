import static org.junit.platform.engine.discovery.DiscoverySelectors.*;

import java.io.PrintStream;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.*;
import org.junit.platform.launcher.core.*;

/** Runs Hadoop's contract tests for HDFS, and prints a line for each. */
public class Contract {
    public static void main(String[] arguments) {
        PrintStream results = System.out;
        System.setOut(System.err);
        LauncherDiscoveryRequest request = LauncherDiscoveryRequestBuilder.request()
                .selectors(selectPackage("org.apache.hadoop.fs.contract.hdfs"),
                        selectClass("org.apache.hadoop.hdfs.TestHDFSFileSystemContract"))
                .configurationParameter("junit.jupiter.execution.timeout.mode", "disabled")
                .build();
        LauncherFactory.create().execute(request, new TestExecutionListener() {
            private long lastNs = System.nanoTime();

            @Override
            public void executionFinished(TestIdentifier test, TestExecutionResult result) {
                long tookMs = (System.nanoTime() - lastNs) / 1_000_000;
                lastNs = System.nanoTime();
                if (test.isTest() || result.getThrowable().isPresent())
                    results.println(result.getStatus() + " " + tookMs + " ms " + test.getUniqueId() + " "
                            + result.getThrowable().map(Object::toString).orElse("").replace('\n', ' '));
            }
        });
        Runtime.getRuntime().halt(0);
    }
}
