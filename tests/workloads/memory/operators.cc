// Prints the seconds that a million calls of `new` and `delete` take.
#include <chrono>
#include <cstdio>

int main() {
    static char *blocks[1024];
    auto began = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < 1000000; i++) delete[] blocks[i % 1024], blocks[i % 1024] = new char[16 + i % 500];
    std::printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}
