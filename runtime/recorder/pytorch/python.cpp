#include "runtime/recorder/pytorch/python.hpp"

#include <dlfcn.h>

#include <cstring>

#include "runtime/recorder/image.hpp"
#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/self.hpp"

namespace rankscope::recorder::pytorch::python {

constinit Api api{};

namespace {

constexpr int kOldestMinor = 10;
// Where a thread's state has `exc_info`, from that release on.
constexpr std::size_t kExceptionOffsets[] = {144, 120, 104, 120, 120};
int minor = 0;

// The words of an object: its count, its type, and then its own.
template <typename Pointee>
Pointee* word(const void* object, std::size_t index) {
  return static_cast<Pointee* const*>(object)[index];
}

Function replace(Method& method, Function hook) {
  const Function old = method.function;
  Image(ImageSearch{.address = &method}.run().found)
      .store(reinterpret_cast<void**>(&method.function), reinterpret_cast<void*>(hook));
  return old;
}

}  // namespace

bool find_api() {
  bool has_all = true;
  const auto find = [&]<typename Pointer>(Pointer& pointer, const char* name) {
    pointer = reinterpret_cast<Pointer>(mpi::find_symbol(RTLD_DEFAULT, name));
    has_all = has_all && pointer != nullptr;
  };
  find(api.version, "Py_GetVersion");
  find(api.attribute, "PyObject_GetAttrString");
  find(api.call, "PyObject_CallFunctionObjArgs");
  find(api.modules, "PyImport_GetModuleDict");
  find(api.item_named, "PyDict_GetItemString");
  find(api.item, "PyDict_GetItem");
  find(api.next_item, "PyDict_Next");
  find(api.size, "PyObject_Size");
  find(api.element, "PySequence_GetItem");
  find(api.contains, "PySequence_Contains");
  find(api.append, "PyList_Append");
  find(api.number, "PyLong_AsLong");
  find(api.text, "PyUnicode_AsUTF8");
  find(api.slot, "PyType_GetSlot");
  find(api.new_function, "PyCFunction_NewEx");
  find(api.build, "Py_BuildValue");
  find(api.release, "Py_DecRef");
  find(api.clear_error, "PyErr_Clear");
  find(api.error, "PyErr_Occurred");
  find(api.thread_state, "PyGILState_GetThisThreadState");
  find(api.lock, "PyGILState_Ensure");
  find(api.unlock, "PyGILState_Release");
  find(api.stop_iteration, "PyExc_StopIteration");
  find(api.function_type, "PyCFunction_Type");
  const bool is_free_threaded = mpi::find_symbol(RTLD_DEFAULT, "_Py_DecRefShared") != nullptr;
  if (!has_all || is_free_threaded) return false;
  const char* version = api.version();
  if (take_number(version) != 3 || *version++ != '.') return false;
  minor = take_number(version);
  return static_cast<std::size_t>(minor - kOldestMinor) < std::size(kExceptionOffsets);
}

Reference follow(Object* object, std::initializer_list<const char*> names) {
  Object* held = nullptr;
  for (const char* name : names) {
    object = object != nullptr ? api.attribute(object, name) : nullptr;
    api.release(held);
    held = object;
  }
  return Reference(held);
}

Reference call(const Reference& function, Object* argument) {
  return Reference(function.get() != nullptr ? api.call(function.get(), argument, nullptr)
                                             : nullptr);
}

Object* imported(const char* module) { return api.item_named(api.modules(), module); }

Function replace_function(const Reference& function, Function hook) {
  if (function.get() == nullptr || word<Object>(function.get(), 1) != api.function_type)
    return nullptr;
  return replace(*word<Method>(function.get(), 2), hook);
}

Function replace_method(const Reference& type, const char* name, Function hook) {
  constexpr int kMethodsSlot = 64;
  auto* method =
      static_cast<Method*>(type.get() != nullptr ? api.slot(type.get(), kMethodsSlot) : nullptr);
  for (; method != nullptr && method->name != nullptr; ++method) {
    if (std::strcmp(method->name, name) == 0) return replace(*method, hook);
  }
  api.clear_error();
  return nullptr;
}

const void* instance_of(Object* object) {
  return object != nullptr ? word<void>(object, 2) : nullptr;
}

Object* handled_exception() {
  const void* state = api.thread_state();
  if (state == nullptr) return nullptr;
  const void* info = word<void>(state, kExceptionOffsets[minor - kOldestMinor] / sizeof(void*));
  return word<Object>(info, minor == 10 ? 1 : 0);
}

bool is_stop_iteration(Object* exception) {
  return exception != nullptr && word<Object>(exception, 1) == *api.stop_iteration;
}

}  // namespace rankscope::recorder::pytorch::python
