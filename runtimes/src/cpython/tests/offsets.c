// Prints the offsets that an interpreter's own headers give, as `Offsets` names them.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif

#define SAY(name, value) printf(#name ": %d\n", (int)(value))
#define FIELD(name, type, field) SAY(name, offsetof(type, field))

int main(void) {
    SAY(minor, MINOR);
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(string_length, PyASCIIObject, length);
    SAY(string_length, offsetof(PyASCIIObject, state) - 16);
    SAY(string_ascii_text, sizeof(PyASCIIObject));
    SAY(string_other_text, sizeof(PyCompactUnicodeObject));
    FIELD(bytes_length, PyVarObject, ob_size);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    PyASCIIObject string = {.state.kind = 1};
    unsigned state;
    memcpy(&state, &string.state, sizeof state);
    SAY(string_kind, __builtin_ctz(state));
#if MINOR == 9
    FIELD(code_line_table, PyCodeObject, co_lnotab);
#else
    FIELD(code_line_table, PyCodeObject, co_linetable);
#endif
#if MINOR <= 10
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(code_name, PyCodeObject, co_name);
#else
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
#endif
#if MINOR == 10
    FIELD(thread_call, PyThreadState, cframe);
    FIELD(call_previous, CFrame, previous);
#elif MINOR == 11 || MINOR == 12
    FIELD(thread_call, PyThreadState, cframe);
    FIELD(call_previous, _PyCFrame, previous);
    FIELD(call_frame, _PyCFrame, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#elif MINOR >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if MINOR == 11
    FIELD(frame_owner, _PyInterpreterFrame, is_entry);
#elif MINOR >= 12
    FIELD(frame_owner, _PyInterpreterFrame, owner);
#endif
#if MINOR >= 15
    FIELD(thread_base_frame, PyThreadState, base_frame);
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_copy, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
#endif
}
