// Calls OpenSSL's assembly, which keeps its caller's stack pointer in memory or odd registers.
#include <openssl/aes.h>
#include <openssl/bn.h>
#include <openssl/sha.h>

int main(void) {
    static unsigned char bytes[512] = {0xff};
    SHA512_CTX sha512;
    SHA512_Init(&sha512);
    SHA512_Update(&sha512, bytes, 256);
    AES_KEY key;
    AES_set_encrypt_key(bytes, 128, &key);
    AES_encrypt(bytes, bytes + 16, &key);

    BN_CTX *context = BN_CTX_new();
    // Each size of number has a routine of its own.
    for (int size = 40; size <= 64; size += 24) {
        BIGNUM *modulus = BN_bin2bn(bytes, size, NULL), *number = BN_bin2bn(bytes, size - 1, NULL);
        BN_set_bit(modulus, 0);
        BN_MONT_CTX *montgomery = BN_MONT_CTX_new();
        BN_MONT_CTX_set(montgomery, modulus, context);
        BN_mod_mul_montgomery(number, number, number, montgomery, context);
    }
}
