volatile long sink;

namespace shop {
namespace {
struct Till {
    void add(long i) { sink -= i; }
};
} // namespace
extern "C" inline void beep() { sink = 9; }

__attribute__((noinline)) static void serve(long n) {
    auto pay = [](long i) { sink += i; };
    auto leave = [](long i) { sink ^= i; };
    pay(n);
    leave(n);
    Till().add(n);
    beep();
}
} // namespace shop

int main(int count, char **) { shop::serve(count); }
