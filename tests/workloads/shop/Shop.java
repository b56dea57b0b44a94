/** As shop.c. */
public class Shop {
    static int inStock(int[] catalog, int wanted) {
        int found = 0;
        for (int product : catalog) found = found * 31 + (product ^ wanted);
        return found;
    }

    static int render(int state) {
        for (int round = 0; round < 50000; round++) state = state * state + round;
        return state;
    }

    public static void main(String[] arguments) {
        int[] catalog = new int[Integer.parseInt(arguments[0])];
        int state = 1;
        for (long end = System.nanoTime() + 1500000000L; System.nanoTime() < end; ) {
            state = render(state + inStock(catalog, state));
        }
        System.out.println(state);
    }
}
