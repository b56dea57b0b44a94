/**
 * Works for the seconds in its argument, and prints how many calls it has made. With the frames that
 * start a JVM's main thread, its stack has 35.
 */
public class Chain {
    static long total;

    static long f1(long n) { return f2(n) + 1; }
    static long f2(long n) { return f3(n) + 1; }
    static long f3(long n) { return f4(n) + 1; }
    static long f4(long n) { return f5(n) + 1; }
    static long f5(long n) { return f6(n) + 1; }
    static long f6(long n) { return f7(n) + 1; }
    static long f7(long n) { return f8(n) + 1; }
    static long f8(long n) { return f9(n) + 1; }
    static long f9(long n) { return f10(n) + 1; }
    static long f10(long n) { return f11(n) + 1; }
    static long f11(long n) { return f12(n) + 1; }
    static long f12(long n) { return f13(n) + 1; }
    static long f13(long n) { return f14(n) + 1; }
    static long f14(long n) { return f15(n) + 1; }
    static long f15(long n) { return f16(n) + 1; }
    static long f16(long n) { return f17(n) + 1; }
    static long f17(long n) { return f18(n) + 1; }
    static long f18(long n) { return f19(n) + 1; }
    static long f19(long n) { return f20(n) + 1; }
    static long f20(long n) { return f21(n) + 1; }
    static long f21(long n) { return f22(n) + 1; }
    static long f22(long n) { return f23(n) + 1; }
    static long f23(long n) { return f24(n) + 1; }
    static long f24(long n) { return f25(n) + 1; }
    static long f25(long n) { return f26(n) + 1; }

    static long f26(long n) {
        for (int round = 0; round < 2000; round++) n = n * 31 + (n >>> 7);
        return n;
    }

    public static void main(String[] arguments) {
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1_000_000_000L, calls = 0;
        for (; System.nanoTime() < end; calls++) total += f1(calls);
        System.out.println(calls);
    }
}
