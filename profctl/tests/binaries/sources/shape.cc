#include "shape.h"
#include "chain.h"

volatile int sink;

int geometry::Shape::area() const {
    leaf(side); /* in area */
    return side * side;
}
