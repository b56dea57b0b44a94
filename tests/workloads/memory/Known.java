/** Allocates 300 MiB of arrays in one method, and 100 MiB of objects in another. */
public class Known {
    static volatile Object last;

    static class Item {
        long a, b, c, d, e, f;
    }

    static void arrays() {
        for (int i = 0; i < 300 * 1024; i++) last = new byte[1024 - 16];
    }

    static void objects() {
        for (int i = 0; i < 100 * 1024 * 1024 / 64; i++) last = new Item();
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread.sleep(1000);
        arrays();
        objects();
        Thread.sleep(1000);
    }
}
