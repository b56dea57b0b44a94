/** The class that Churn loads under many names. */
public class Copy0000 implements Runnable {
    static final Object[] kept = new Object[1 << 10];

    static int step(int n) {
        // It is compiled before this is ever true, and then deoptimized.
        if (n == 1_500_000) kept[0] = "late";
        kept[n & 1023] = kept[(n + 7) & 1023] == null ? new int[2] : new long[1];
        return n + 1;
    }

    public void run() {
        for (int n = 0; n < 2_000_000; ) n = step(n);
    }
}
