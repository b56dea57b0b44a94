import java.lang.management.ManagementFactory;

/**
 * Spends the CPU time that its argument gives, in milliseconds, in `outer` and below.
 * With a second argument it then waits to be killed.
 */
public class Hot {
    static long total;

    static long leaf(long n) {
        return n * n + 1;
    }

    static long inner(int n) {
        return n < 2 ? leaf(n) : inner(n - 1) + inner(n - 2);
    }

    static void outer() {
        for (int round = 0; round < 5000; round++) total += inner(12);
    }

    public static void main(String[] arguments) throws Exception {
        var threads = ManagementFactory.getThreadMXBean();
        Thread hot = new Thread(() -> {
            long end = Long.parseLong(arguments[0]) * 1_000_000;
            while (threads.getCurrentThreadCpuTime() < end) outer();
        }, "hot");
        hot.start();
        hot.join();
        System.out.println("spent");
        if (arguments.length > 1) Thread.sleep(Long.MAX_VALUE);
    }
}
