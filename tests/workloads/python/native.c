// An extension module.
#include <Python.h>
#include <sys/random.h>

#include "../workload.h"

FRAME static void in_kernel(long milliseconds) {
    char bytes[1 << 14];
    long long end = thread_nanoseconds() + milliseconds * 1000000;
    while (thread_nanoseconds() < end) CHECK(getrandom(bytes, sizeof bytes, 0) > 0);
}

FRAME static PyObject *without_gil(PyObject *module, PyObject *milliseconds) {
    long length = PyLong_AsLong(milliseconds);
    Py_BEGIN_ALLOW_THREADS in_kernel(length);
    Py_END_ALLOW_THREADS Py_RETURN_NONE;
}

FRAME static PyObject *call_back(PyObject *module, PyObject *function) {
    return PyObject_CallObject(function, NULL);
}

static PyMethodDef functions[] = {{"without_gil", without_gil, METH_O}, {"call_back", call_back, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, functions};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
