#include "shape.h"

int main(int count, char **) {
    return geometry::Shape{count}.area(); /* in main */
}
