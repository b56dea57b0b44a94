/** Allocates 300 MiB of arrays in one method, and 100 MiB of objects in another. */
public class Known {
    static volatile Object last;

    static class Item {
        long a, b, c, d, e, f;
    }

    /** A stack in code that is new to the sampler is truncated if a collection follows at once. */
    static void pace(int kibibytes) throws InterruptedException {
        if (kibibytes % 1024 == 0) Thread.sleep(10);
    }

    static void arrays() throws InterruptedException {
        for (int i = 0; i < 300 * 1024; pace(i++)) last = new byte[1024 - 16];
    }

    static void objects() throws InterruptedException {
        for (int i = 0; i < 100 * 1024; pace(i++)) {
            for (int item = 0; item < 1024 / 64; item++) last = new Item();
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread.sleep(1000);
        arrays();
        objects();
        Thread.sleep(1000);
    }
}
