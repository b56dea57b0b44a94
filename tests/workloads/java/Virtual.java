/** Runs Known's plain shape on a virtual thread, before and after that has yielded. It needs JDK 21. */
public class Virtual {
    static void resume() {
        Thread.yield();
        Known.outer();
    }

    public static void main(String[] arguments) throws Exception {
        Thread thread = Thread.ofVirtual().start(arguments[0].equals("yield") ? Virtual::resume : Known::outer);
        Thread.sleep(Long.parseLong(arguments[1]));
        Known.isOver = true;
        thread.join();
    }
}
