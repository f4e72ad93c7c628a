// Prints what the agent's table of layouts must hold for the Python whose headers this is built
// with.
#define Py_BUILD_CORE 1  // NOLINT(readability-identifier-naming)
#include <Python.h>

#include <stddef.h>

#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define AT(type, member) (long)offsetof(type, member)
#define RUNTIME(member) AT(_PyRuntimeState, member)
#define INTERPRETER(member) AT(PyInterpreterState, member)
#define THREAD(member) AT(PyThreadState, member)
#define FRAME(member) AT(_PyInterpreterFrame, member)
#define CODE(member) AT(PyCodeObject, member)
#define DEBUG(member) AT(_Py_DebugOffsets, member)

static const long kNumbers[] = {PY_MINOR_VERSION,
#if PY_MINOR_VERSION == 10
                                RUNTIME(interpreters.main),
                                RUNTIME(ceval.gil),
                                INTERPRETER(tstate_head),
                                0,
                                INTERPRETER(gc.collecting),
                                0,
                                THREAD(frame),
                                -1,
                                THREAD(thread_id),
                                AT(PyFrameObject, f_back),
                                AT(PyFrameObject, f_code),
                                AT(PyFrameObject, f_lasti),
                                0,
                                CODE(co_filename),
                                CODE(co_name),
                                CODE(co_firstlineno),
                                CODE(co_linetable),
                                0,
#else
#if PY_MINOR_VERSION == 11
                                RUNTIME(interpreters.main),
                                RUNTIME(ceval.gil),
                                INTERPRETER(threads.head),
                                0,
                                INTERPRETER(gc.collecting),
                                0,
                                THREAD(cframe),
                                AT(_PyCFrame, current_frame),
                                THREAD(native_thread_id),
                                FRAME(previous),
                                FRAME(f_code),
                                FRAME(prev_instr),
                                0,
#elif PY_MINOR_VERSION == 12
                                RUNTIME(interpreters.main),
                                0,
                                INTERPRETER(threads.head),
                                0,
                                INTERPRETER(gc.collecting),
                                INTERPRETER(_gil),
                                THREAD(cframe),
                                AT(_PyCFrame, current_frame),
                                THREAD(native_thread_id),
                                FRAME(previous),
                                FRAME(f_code),
                                FRAME(prev_instr),
                                FRAME(owner),
#else
                                DEBUG(runtime_state.interpreters_head),
                                0,
                                DEBUG(interpreter_state.threads_head),
                                DEBUG(interpreter_state.gc),
                                DEBUG(gc.collecting),
                                DEBUG(interpreter_state.gil_runtime_state),
                                THREAD(current_frame),
                                -1,
                                THREAD(native_thread_id),
                                FRAME(previous),
                                FRAME(f_executable),
                                FRAME(instr_ptr),
                                FRAME(owner),
#endif
                                CODE(co_filename),
                                CODE(co_qualname),
                                CODE(co_firstlineno),
                                CODE(co_linetable),
                                CODE(co_code_adaptive),
#endif
                                sizeof(PyASCIIObject),
                                sizeof(PyCompactUnicodeObject),
                                THREAD(exc_info)};

int main(void) {
  for (size_t index = 0; index < sizeof kNumbers / sizeof *kNumbers; ++index)
    printf("%ld\n", kNumbers[index]);
  return 0;
}
