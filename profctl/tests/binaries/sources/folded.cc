volatile long sink;

struct Base {
    Base();
    ~Base();
};
struct Derived : Base {
    ~Derived();
};
Base::Base() { sink = 1; }
Base::~Base() { sink = 2; }
Derived::~Derived() {}

template <class T> __attribute__((noinline)) void keep(T *it) { sink = (long)it; }
template void keep(int *);
template void keep(char *);
