// calls: `caller` makes the call that CALL is defined as, again and again.
#include <string.h>
#include <sys/syscall.h>
#ifdef CRYPTO
#include <openssl/bn.h>
#include <openssl/sha.h>
#endif

#include "../workload.h"

static unsigned char bytes[1 << 16];

FRAME void vdso(void) {
    struct timespec now;
    for (int round = 0; round < 10000; round++) clock_gettime(CLOCK_MONOTONIC, &now);
}

// Under LD_BIND_NOT every call also takes the stub's slow half, the table's header and the resolver.
FRAME void plt(void) {
    for (int round = 0; round < 10000; round++) __asm__ volatile("" : : "r"(labs(round)));
}

// Most of the time goes to the kernel, which saves and restores the thread's registers.
FRAME void system_calls(void) {
    for (int round = 0; round < 1000; round++) syscall(SYS_getppid);
}

#ifdef CRYPTO
FRAME void digest(void) { SHA512(bytes, sizeof bytes, bytes); }

FRAME void power(void) {
    BN_CTX *context = BN_CTX_new();
    BIGNUM *number = BN_bin2bn(memset(bytes, 0x55, 256), 255, NULL), *result = BN_new();
    BIGNUM *modulus = BN_bin2bn(bytes, 256, NULL);
    CHECK(BN_mod_exp_mont_consttime(result, number, number, modulus, context, NULL));
    BN_CTX_free(context);
}
#endif

FRAME void caller(void) {
    long long start = thread_nanoseconds();
    while (thread_nanoseconds() - start < 400e6) CALL();
    report(__func__, thread_nanoseconds() - start);
}

FRAME int main(void) {
    caller();
    return 0;
}
