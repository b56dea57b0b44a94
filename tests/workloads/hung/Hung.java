import java.util.concurrent.CountDownLatch;

/** Two threads take two locks in opposite orders. */
public class Hung {
    static final CountDownLatch BOTH = new CountDownLatch(2);

    static void transfer(Object held, Object wanted) {
        synchronized (held) {
            BOTH.countDown();
            while (BOTH.getCount() > 0) Thread.yield();
            synchronized (wanted) { BOTH.countDown(); } // stuck
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        Object first = new Object(), second = new Object();
        new Thread(() -> transfer(first, second)).start();
        new Thread(() -> transfer(second, first)).start();
        BOTH.await();
        System.out.println("ready");
    }
}
