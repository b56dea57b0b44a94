// Allocates through C++'s operators: 48 MiB stay in `kept`, and 64 MiB pass through `dropped`.
#include <memory>
#include <vector>

__attribute__((noipa)) void use(void *) {}

extern "C" __attribute__((noipa)) void kept() {
    for (int i = 0; i < 6144; i++) use(new char[8192]);
}

extern "C" __attribute__((noipa)) void dropped() {
    for (int i = 0; i < 8192; i++) use(std::vector<char>(8192).data());
}

int main() { kept(), dropped(); }
