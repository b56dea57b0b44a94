import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * For the milliseconds in its argument, loads, compiles, deoptimizes and unloads classes that differ
 * only in their names, and so get each other's addresses. `even` runs only `Even` classes, and `odd`
 * only `Oddd` ones.
 */
public class Churn extends ClassLoader {
    static Object[] garbage = new Object[1 << 12];

    static Runnable load(String template, String name) throws Exception {
        byte[] bytes = template.replace("Copy0000", name).getBytes(StandardCharsets.ISO_8859_1);
        return (Runnable) new Churn().defineClass(name, bytes, 0, bytes.length).getConstructor().newInstance();
    }

    static void even(Runnable copy) {
        copy.run();
    }

    static void odd(Runnable copy) {
        copy.run();
    }

    static void churn(long end) throws Exception {
        String template = new String(Files.readAllBytes(Paths.get("Copy0000.class")), StandardCharsets.ISO_8859_1);
        for (int round = 0; System.nanoTime() < end; round++) {
            String number = Integer.toString(10000 + round % 10000).substring(1);
            if (round % 2 == 0) even(load(template, "Even".concat(number)));
            else odd(load(template, "Oddd".concat(number)));
            System.gc();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setName("hot");
        churn(System.nanoTime() + Long.parseLong(arguments[0]) * 1_000_000);
    }
}
