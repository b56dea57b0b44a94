import java.util.function.IntSupplier;

/**
 * Spends CPU time in stacks that are known, on a thread named "hot". It is Java 8.
 * The arguments are a shape, the milliseconds, and perhaps "wait" to stay afterwards.
 * Tests find lines by the words in the comments.
 */
public class Known implements Runnable {
    static volatile boolean isOver;
    static long total;
    static String shape;

    static void spin() {
        while (!isOver) total += total % 7 + 1; // spin
    }

    static void middle() {
        spin(); // middle
    }

    static void outer() {
        middle(); // outer
    }

    static void recurse(int depth) {
        if (depth > 1) recurse(depth - 1); // recurse
        else outer(); // bottom
    }

    interface Shape {
        int area(int n);
    }

    static final class Square implements Shape {
        public int area(int n) { return leaf(n) + 1; }
    }

    static final class Line implements Shape {
        public int area(int n) { return leaf(n) + 2; }
    }

    static final class Dot implements Shape {
        public int area(int n) { return leaf(n) + 3; }
    }

    static int leaf(int n) {
        return n * n;
    }

    static int sum(Shape[] shapes) {
        int sum = 0;
        for (Shape each : shapes) sum += each.area(sum);
        return sum;
    }

    /** Little but prologues, epilogues and the stubs between them. */
    static void call() {
        Shape[] shapes = {new Square(), new Line(), new Dot()};
        while (!isOver) total += sum(shapes);
    }

    static void copy() {
        byte[] from = new byte[1 << 16], to = new byte[1 << 16];
        while (!isOver) System.arraycopy(from, 0, to, 0, from.length); // copy
    }

    static void nap() throws InterruptedException {
        while (!isOver) Thread.sleep(5); // nap
    }

    /** Calls `outer` from C. */
    static native void detour();

    public void run() {
        try {
            if (shape.equals("plain")) outer(); // plain
            if (shape.equals("deep")) recurse(600); // deep
            if (shape.equals("calls")) call();
            if (shape.equals("copy")) copy();
            if (shape.equals("nap")) nap();
            if (shape.equals("native")) detour(); // native
            if (shape.equals("lambda")) ((IntSupplier) () -> { outer(); return 0; }).getAsInt(); // lambda
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) throws Exception {
        shape = arguments[0];
        if (shape.equals("native")) System.load(new java.io.File("libdetour.so").getAbsolutePath());
        Thread hot = new Thread(new Known(), "hot");
        hot.start();
        System.out.println("started");
        Thread.sleep(Long.parseLong(arguments[1]));
        isOver = true;
        hot.join();
        System.out.println("spent");
        if (arguments.length > 2) Thread.sleep(Long.MAX_VALUE);
    }
}
