// Prints as JSON the bytes with which `_PyRuntime` would begin in a build with these headers.
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_interpframe.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_tstate.h>
#include <stddef.h>

int main(void) {
    const _Py_DebugOffsets offsets = _Py_DebugOffsets_INIT(_Py_Debug_Cookie);
    for (size_t at = 0; at < sizeof offsets; at++)
        printf("%c%d", at ? ',' : '[', ((const unsigned char *)&offsets)[at]);
    puts("]");
}
