// Functions with identical code, beside aliases of each kind.
volatile unsigned long sink;

#define KEPT __attribute__((noinline, used))
#define INLINED static inline __attribute__((always_inline))

INLINED void in_cold(long i) { sink += i * 3; }
INLINED void in_hot(long i) { sink += i * 3; }
KEPT void cold(long n) { for (long i = 0; i < n; i++) in_cold(i); }
KEPT void the_hot_one(long n) { for (long i = 0; i < n; i++) in_hot(i); }

KEPT void __libc_reserve(void) { sink = 1; }
void reserve(void) __attribute__((alias("__libc_reserve")));

KEPT void fallback(void) { sink = 2; }
void hook(void) __attribute__((weak, alias("fallback")));

KEPT void old_scan(void) { sink = 3; }
__asm__(".symver old_scan, scan@OLD");

// Nothing but the debug information tells that this is an alias.
KEPT void open_file(void) { sink = 4; }
void start(void) __attribute__((alias("open_file")));

#define TEN(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define HUNDRED(F, n) TEN(F, n##0) TEN(F, n##1) TEN(F, n##2) TEN(F, n##3) TEN(F, n##4) \
    TEN(F, n##5) TEN(F, n##6) TEN(F, n##7) TEN(F, n##8) TEN(F, n##9)
#define HANDLER(n) KEPT void handler_##n(void) { sink = 5; }
HUNDRED(HANDLER, 2)
HUNDRED(HANDLER, 1)
