// gcc gives the static functions one address, and makes `replaced` a jump to `kept`.
volatile unsigned long sink;
void report(long);

#define STEP(k) if (sink == k) report(i * k + n);
#define BODY { for (long i = 0; i < n; i++) { STEP(3) STEP(5) STEP(7) STEP(9) STEP(11) STEP(13) } }

void kept(long n) BODY
void replaced(long n) BODY

__attribute__((noinline)) static void first(long n) { while (n--) sink += n; }
__attribute__((noinline)) static void second(long n) { while (n--) sink += n; }

__attribute__((noinline)) void callee(long n) { first(n); second(n); sink = 1; }
void wrapper(long n) { callee(n); }
