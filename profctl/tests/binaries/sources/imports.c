int first(int), second(int);
int (*volatile taken)(int);

int calls_first(int value) { return first(value) + 1; }
int calls_second(int value) { return second(value) + 1; }
/* A function whose address is taken gets a stub of another shape. */
void takes_second(void) { taken = second; }
