// The little of CPython's C interface that the PyTorch source needs. It runs no Python code, which
// torch.compile or a debugger would see.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace rankscope::recorder::pytorch::python {

struct Object;
using Function = Object* (*)(Object*, Object*, Object*, Object*);

struct Method {
  const char* name;
  Function function;
  int flags;
  const char* description;
};

struct Api {
  const char* (*version)();
  Object* (*attribute)(Object*, const char*);
  Object* (*call)(Object*, ...);
  Object* (*modules)();
  Object* (*item_named)(Object*, const char*);
  Object* (*item)(Object*, Object*);
  int (*next_item)(Object*, std::intptr_t*, Object**, Object**);
  std::intptr_t (*size)(Object*);
  Object* (*element)(Object*, std::intptr_t);
  int (*contains)(Object*, Object*);
  int (*append)(Object*, Object*);
  long (*number)(Object*);
  const char* (*text)(Object*);
  void* (*slot)(Object*, int);
  Object* (*new_function)(Method*, Object*, Object*);
  Object* (*build)(const char*, ...);
  void (*release)(Object*);
  void (*clear_error)();
  Object* (*error)();
  void* (*thread_state)();
  int (*lock)();
  void (*unlock)(int);
  Object** stop_iteration;
  Object* function_type;
};
extern constinit Api api;

// False for an interpreter whose objects are laid out in a way that is not known.
bool find_api();

// Owns a reference, or is empty after a failure, whose error it clears. All of it needs the GIL.
class Reference {
 public:
  explicit Reference(Object* object) : object_(object) {
    if (object == nullptr) api.clear_error();
  }
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference() { api.release(object_); }

  [[nodiscard]] Object* get() const { return object_; }

 private:
  Object* object_;
};

// Follows attributes from an object, which may be null.
Reference follow(Object* object, std::initializer_list<const char*> names);
Reference call(const Reference& function, Object* argument = nullptr);
Object* imported(const char* module);  // null unless it has been

// Each puts `hook` in the place of a function that is written in C, and gives the old one or null.
Function replace_function(const Reference& function, Function hook);
Function replace_method(const Reference& type, const char* name, Function hook);

// The C++ object behind one of pybind11's.
const void* instance_of(Object* object);

// The exception that this thread is handling, and whether it is StopIteration. No GIL is needed.
Object* handled_exception();
bool is_stop_iteration(Object* exception);

}  // namespace rankscope::recorder::pytorch::python
