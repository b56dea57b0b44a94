// Has the structures of CPython 3.14, and the native frames of its tail-calling interpreter.
// `outer` runs `inner` through `call_back`, and `inner` spends some of its time in `add`.
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_interpframe.h>
#include <internal/pycore_runtime.h>
#include <pthread.h>

#include "../workload.h"

#define HANDLER __attribute__((noinline, preserve_none)) static void
#define JUMP __attribute__((musttail)) return

const unsigned long Py_Version = PY_VERSION_HEX;
_PyRuntimeState _PyRuntime = {.debug_offsets = _Py_DebugOffsets_INIT(_Py_Debug_Cookie)};
static PyInterpreterState interpreter;
static PyThreadState thread;
static volatile long total;

static PyObject *new_string(const char *text) {
    PyASCIIObject *object = calloc(1, sizeof *object + strlen(text) + 1);
    *object = (PyASCIIObject){.length = strlen(text), .hash = -1, .state = {.kind = 1, .compact = 1, .ascii = 1}};
    strcpy((char *)(object + 1), text);
    return (PyObject *)object;
}

// Its one instruction is on its first line.
static _PyInterpreterFrame *frame_of(const char *name, int line) {
    PyBytesObject *table = calloc(1, sizeof *table + 64);
    table->ob_base.ob_size = 2;
    table->ob_sval[0] = (char)(0x80 | PY_CODE_LOCATION_INFO_NO_COLUMNS << 3);
    PyCodeObject *code = calloc(1, sizeof *code);
    code->co_qualname = new_string(name), code->co_filename = new_string("app.py");
    code->co_firstlineno = line, code->co_linetable = (PyObject *)table;
    _PyInterpreterFrame *frame = calloc(1, sizeof *frame);
    frame->f_executable.bits = (uintptr_t)code;
    frame->instr_ptr = (_Py_CODEUNIT *)code->co_code_adaptive;
    return frame;
}

FRAME void add(void) {
    for (int round = 0; round < 100; round++) total++;
}

FRAME void call_back(void) { _PyEval_EvalFrameDefault(&thread, frame_of("inner", 7), 0); }

HANDLER on_add(long rounds);

HANDLER on_loop(long rounds) {
    for (int round = 0; round < 100; round++) total++;
    if (rounds % 4096 == 0 && thread_nanoseconds() > 600000000) return;
    JUMP on_add(rounds + 1);
}

HANDLER on_add(long rounds) {
    add();
    JUMP on_loop(rounds);
}

HANDLER on_start(long is_outer) {
    if (!is_outer) JUMP on_loop(0);
    call_back();
    total++;
}

FRAME PyObject *_PyEval_EvalFrameDefault(PyThreadState *state, _PyInterpreterFrame *frame, int flag) {
    _PyInterpreterFrame entry = {.previous = state->current_frame, .owner = FRAME_OWNED_BY_INTERPRETER};
    frame->previous = &entry;
    state->current_frame = frame;
    on_start(entry.previous == NULL);
    state->current_frame = entry.previous;
    return NULL;
}

int main(void) {
    thread.thread_id = pthread_self();
    interpreter.threads.head = &thread;
    _PyRuntime.interpreters.head = &interpreter;
    CHECK(write(1, "ready\n", 6) == 6 && fopen("go", "r"));
    _PyEval_EvalFrameDefault(&thread, frame_of("outer", 3), 0);
}
