// Allocates through C++'s operators: 80 MiB stay, and 64 MiB pass through `dropped`. Some calls throw.
#include <memory>
#include <new>
#include <vector>

#define FUNCTION extern "C" __attribute__((noipa)) void

constexpr std::align_val_t ALIGNMENT{256};
volatile std::size_t too_much = std::size_t{1} << 60;

__attribute__((noipa)) void use(void *) {}

FUNCTION kept() {
    for (int i = 0; i < 6144; i++) use(new char[8192]);
}

// These leave an allocator's fast path by tail calls.
FUNCTION large() {
    for (int i = 0; i < 8; i++) use(operator new(1 << 20)), use(operator new(1 << 20, ALIGNMENT));
}

FUNCTION quiet() {
    for (int i = 0; i < 2048; i++) use(new (std::nothrow) char[8192]);
}

FUNCTION dropped() {
    for (int i = 0; i < 8192; i++) use(std::vector<char>(8192).data());
}

FUNCTION refused(int form) {
    use(form == 0 ? operator new(too_much) : form == 1 ? operator new[](too_much) : operator new(too_much, ALIGNMENT));
}

// With an argument, it first makes calls that fail.
int main(int count, char **) {
    for (int form = 0; count > 1 && form < 3; form++) {
        try {
            return refused(form), 1;
        } catch (const std::bad_alloc &) {
        }
    }
    kept(), large(), quiet(), dropped();
}
