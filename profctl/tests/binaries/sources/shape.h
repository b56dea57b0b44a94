namespace geometry {
struct Shape {
    int side;
    int area() const;
};
}
