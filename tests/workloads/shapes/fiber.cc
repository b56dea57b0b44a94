// Works in a fiber of Boost.Context, which often switches to the main stack and back.
#include <boost/context/fiber.hpp>

#include "../workload.h"

using boost::context::fiber;

extern "C" FRAME long long leaf(void) { return spin(1); }

extern "C" FRAME fiber body(fiber &&outside) {
    long long spent = 0;
    for (int round = 0; round < 400; round++) {
        spent += leaf();
        outside = std::move(outside).resume();
    }
    report("leaf", spent);
    return std::move(outside);
}

int main() {
    for (fiber inside{body}; inside;) inside = std::move(inside).resume();
}
