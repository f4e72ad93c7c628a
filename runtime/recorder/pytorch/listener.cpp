// PyTorch's ranges, and the three things that it emits no range for: backward passes, saving and
// compiling.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/pytorch/python.hpp"
#include "runtime/recorder/pytorch/pytorch.hpp"
#include "runtime/recorder/self.hpp"

namespace rankscope::recorder::pytorch {
namespace {

using python::Object;

constexpr int kTestedMinors[] = {4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};  // of PyTorch 2
constexpr const char* kTested = "2.4 to 2.14, on CPython 3.10 to 3.14 with the GIL";

// at::RecordFunctionCallback.
struct Callback {
  enum Scope { kBackwardFunction = 1, kUser = 7 };

  Pointer (*start)(const void* range);
  void (*end)(const void* range, void* context);
  double probability = 1;
  std::array<bool, 10> scopes{};
  bool needs_inputs = false, needs_outputs = false, needs_ids = false;
};

struct Torch {
  void* handle;
  Object* (*initialise)();
  std::uint64_t (*add_callback)(Callback);
  const char* (*name_of)(const void* range);
  bool (*has_gradients)();
  python::Function run_backward, open_archive, end_archive, set_eval_frame;
  std::array<char, 64> version;
};
constinit Torch torch{};

constinit thread_local Object* exception_before __attribute__((tls_model("initial-exec"))) =
    nullptr;

void add_callback(Callback::Scope scope, Callback callback) {
  callback.scopes[scope] = true;
  torch.add_callback(callback);
}

// These say when a worker thread or a launch was busy, or are another profiler's.
bool is_left_out(std::string_view name) {
  return name.starts_with("gloo:") || name.starts_with("nccl:") || name.starts_with("ProfilerStep");
}

// With `capture`, CUPTI must be on before the agent can say that a step has begun.
void tell_gpu_listener(std::string_view name) {
  if (const auto listener = gpu_listener.range_opened.load(std::memory_order_relaxed))
    listener(name);
}

Pointer range_began(const void* range) {
  const std::string_view name = torch.name_of(range);
  if (is_left_out(name)) return {nullptr};
  mark(kRangeBegin, range, torch.has_gradients() ? 0 : kWithoutGradients, name);
  if (name.starts_with(kLoaderRange)) exception_before = python::handled_exception();
  tell_gpu_listener(name.starts_with(kLoaderRange) ? "step" : name);
  return {nullptr};
}

void range_ended(const void* range, void* /*context*/) {
  const std::string_view name = torch.name_of(range);
  if (is_left_out(name)) return;
  Object* exception = name.starts_with(kLoaderRange) ? python::handled_exception() : nullptr;
  const bool is_exhausted = exception != exception_before && python::is_stop_iteration(exception);
  mark(kRangeEnd, range, is_exhausted ? kExhausted : 0);
  if (name.starts_with(kOptimizerRange)) tell_gpu_listener("step");
}

Object* run_backward(Object* self, Object* arguments, Object* keywords, Object* unused) {
  backward_has_posted = false;
  mark(kBackwardBegin);
  Object* result = torch.run_backward(self, arguments, keywords, unused);
  // After a failure, as when a collective timed out, what it waited for stays open.
  if (Thread* thread = this_thread()) {
    thread->append(wire::RecordHeader{
        .kind = kBackwardEnd, .value = result == nullptr ? 1U : 0U, .ticks = now_ticks()});
  }
  backward_has_posted = false;
  return result;
}

Object* open_archive(Object* first, Object* second, Object* third, Object* fourth) {
  mark(kSaveBegin);
  return torch.open_archive(first, second, third, fourth);
}

Object* end_archive(Object* first, Object* second, Object* third, Object* fourth) {
  Object* result = torch.end_archive(first, second, third, fourth);
  mark(kSaveEnd);
  return result;
}

template <Kind kKind>
Object* on_compile(Object* /*self*/, Object* /*arguments*/, Object* /*unused*/,
                   Object* /*unused*/) {
  mark(kKind);
  return python::api.build("");
}

// Dynamo is imported late, and forgets its callbacks when it is reset. So they are checked whenever
// a compiled function is entered.
Object* set_eval_frame(Object* self, Object* callback, Object* third, Object* fourth) {
  constexpr int kTakesTuple = 1;
  struct Subscription {
    const char* list_name;
    python::Method method;
    Object *list, *function;
  };
  static constinit Subscription subscriptions[] = {
      {"start_callbacks", {"rankscope", on_compile<kCompileBegin>, kTakesTuple}},
      {"end_callbacks", {"rankscope", on_compile<kCompileEnd>, kTakesTuple}}};
  const python::Api& api = python::api;
  for (Subscription& it : subscriptions) {
    if (it.list == nullptr) {
      const python::Reference handler =
          python::follow(python::imported("torch._dynamo.callback"), {"callback_handler"});
      if (handler.get() == nullptr) break;
      it.list = api.attribute(handler.get(), it.list_name);
      it.function = api.new_function(&it.method, nullptr, nullptr);
    }
    const int found =
        it.list != nullptr && it.function != nullptr ? api.contains(it.list, it.function) : -1;
    if (found < 0 || (found == 0 && api.append(it.list, it.function) != 0)) api.clear_error();
  }
  return torch.set_eval_frame(self, callback, third, fourth);
}

// False unless the library lies in the package `torch`. Other packages have a `_C` that links it.
bool read_version(const char* library) {
  constexpr std::string_view kLabel = "\n__version__ = ";
  const std::string_view folder(library, exec::file_name(library) - library);
  if (!folder.ends_with("/torch/")) return false;
  std::array<char, 4096> path{};
  std::array<char, 1024> text{'\n'};
  snprintf(path.data(), path.size(), "%.*sversion.py", static_cast<int>(folder.size()),
           folder.data());
  read_into(path.data(), text.data() + 1, text.size() - 3);
  const char* label = std::strstr(text.data(), kLabel.data());
  const char* start = label != nullptr ? label + kLabel.size() + 1 : "unknown";
  snprintf(torch.version.data(), torch.version.size(), "%.*s",
           static_cast<int>(std::strcspn(start, "'\"\n")), start);
  return true;
}

bool is_tested() {
  const char* text = torch.version.data();
  return take_number(text) == 2 && *text++ == '.' &&
         std::ranges::count(kTestedMinors, take_number(text)) > 0;
}

}  // namespace

bool take_module(void* handle) {
  const ErrnoGuard guard;
  if (!tracing(wire::kPyTorch) || torch.handle != nullptr) return false;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(mpi::find_symbol(handle, name));
    return function != nullptr;
  };
  if (!find(torch.initialise, "PyInit__C") ||
      !read_version(mpi::file_of(reinterpret_cast<void*>(torch.initialise))))
    return false;
  if (!is_tested() || !python::find_api() ||
      !find(torch.add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE") ||
      !find(torch.name_of, "_ZNK2at14RecordFunction4nameEv") ||
      !find(torch.has_gradients, "_ZN3c108GradMode10is_enabledEv")) {
    std::array<char, 256> text{};
    snprintf(text.data(), text.size(),
             "the steps of PyTorch %s were not recorded: rankscope listens to %s",
             torch.version.data(), kTested);
    note("pytorch-unknown", text.data());
    return false;
  }
  torch.handle = handle;
  return true;
}

void* initialise_module() {
  Object* module = torch.initialise();
  if (module == nullptr || python::api.error() != nullptr || torch.run_backward != nullptr)
    return module;
  const ErrnoGuard guard;
  using python::follow;
  using python::replace_function;
  torch.run_backward =
      python::replace_method(follow(module, {"_ImperativeEngine"}), "run_backward", run_backward);
  torch.open_archive =
      replace_function(follow(module, {"PyTorchFileWriter", "__init__", "__func__"}), open_archive);
  torch.end_archive = replace_function(
      follow(module, {"PyTorchFileWriter", "write_end_of_file", "__func__"}), end_archive);
  torch.set_eval_frame =
      replace_function(follow(module, {"_dynamo", "eval_frame", "set_eval_frame"}), set_eval_frame);
  add_callback(Callback::kUser, {range_began, range_ended});
  hook_gloo(torch.handle);
  mark(kVersion, nullptr, 0, torch.version.data());
  return module;
}

// Only gloo needs them, so a program on NCCL pays nothing for each node.
void listen_to_nodes() {
  static constinit std::atomic<bool> is_listening = false;
  if (is_listening.exchange(true)) return;
  add_callback(Callback::kBackwardFunction,
               {[](const void* /*node*/) -> Pointer {
                  if (backward_has_posted.load(std::memory_order_relaxed)) mark(kNodeBegin);
                  return {nullptr};
                },
                [](const void* /*node*/, void* /*context*/) {
                  if (backward_has_posted.load(std::memory_order_relaxed)) mark(kNodeEnd);
                }});
}

}  // namespace rankscope::recorder::pytorch
