#include "runtime/recorder/cupti/library.hpp"

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/recorder.hpp"

namespace rankscope::recorder::cupti {

constinit Library library{};

namespace {

bool find_functions(void* handle) {
  find_function(handle, "cuptiActivityDisable", library.disable);
  find_function(handle, "cuptiActivityEnableAllSyncRecords", library.enable_poll_records);
  find_function(handle, "cuptiActivityEnableRuntimeApi", library.enable_runtime_call);
  find_function(handle, "cuptiActivityEnableDriverApi", library.enable_driver_call);
  return find_function(handle, "cuptiGetVersion", library.get_version) &&
         find_function(handle, "cuptiGetResultString", library.get_result_string) &&
         find_function(handle, "cuptiGetCallbackName", library.get_callback_name) &&
         find_function(handle, "cuptiGetTimestamp", library.get_timestamp) &&
         find_function(handle, "cuptiSubscribe", library.subscribe) &&
         find_function(handle, "cuptiUnsubscribe", library.unsubscribe) &&
         find_function(handle, "cuptiEnableCallback", library.enable_callback) &&
         find_function(handle, "cuptiSetThreadIdType", library.set_thread_id_type) &&
         find_function(handle, "cuptiActivityRegisterCallbacks", library.register_callbacks) &&
         find_function(handle, "cuptiActivityEnable", library.enable) &&
         find_function(handle, "cuptiActivityFlushAll", library.flush_all) &&
         find_function(handle, "cuptiActivityGetNextRecord", library.get_next_record) &&
         find_function(handle, "cuptiActivityGetNumDroppedRecords", library.get_dropped_records);
}

// Tries one copy of CUPTI after another, and remembers why the last would not do.
class Search {
 public:
  explicit Search(CUpti_CallbackFunc callback) : callback_(callback) {}

  // Each is true when the search is over. A library that was opened is never closed, since it may
  // have started threads.
  bool attempt(const char* path) {
    void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      dlerror();
      return false;
    }
    if (!find_functions(handle) || library.get_version(&library.version) != CUPTI_SUCCESS ||
        library.version < kCuda12_0) {
      snprintf(refusal_.data(), refusal_.size(), "%.500s is not a CUPTI of CUDA 12 or later", path);
      return false;
    }
    result_ = library.subscribe(&library.subscriber, callback_, nullptr);
    if (result_ == CUPTI_SUCCESS || is_taken()) return true;
    snprintf(
        refusal_.data(), refusal_.size(), "%.500s did not start (%s)%s", path, describe(result_),
        result_ == CUPTI_ERROR_NOT_INITIALIZED ? "; the driver may be older than it needs" : "");
    return false;
  }

  // `folder` is a toolkit's root or its folder of libraries, or pip's folder of the CUDA runtime.
  bool attempt_near(std::string_view folder, int major) {
    for (const char* below : {"", "/lib64", "/lib", "/extras/CUPTI/lib64", "/../extras/CUPTI/lib64",
                              "/../../../extras/CUPTI/lib64", "/../../cuda_cupti/lib"}) {
      std::array<char, PATH_MAX> path{};
      snprintf(path.data(), path.size(), "%.*s%s/libcupti.so.%d", static_cast<int>(folder.size()),
               folder.data(), below, major);
      if (attempt(path.data())) return true;
    }
    return false;
  }

  [[nodiscard]] bool conclude(const char* where) const {
    if (result_ == CUPTI_SUCCESS) return true;
    if (is_taken()) {
      note_in_use();
    } else if (refusal_[0] != '\0') {
      note_formatted("cupti-failed", "no GPU data: %s", refusal_.data());
    } else {
      note_formatted("cupti-not-found",
                     "no GPU data: %s could not be loaded; set RANKSCOPE_CUPTI_LIBRARY to the path "
                     "of libcupti.so",
                     where);
    }
    return false;
  }

 private:
  [[nodiscard]] bool is_taken() const {
    return result_ == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }

  CUpti_CallbackFunc callback_;
  CUptiResult result_ = CUPTI_ERROR_NOT_INITIALIZED;
  std::array<char, 700> refusal_{};
};

// The driver may not be called yet, but its file is named after its release.
bool driver_predates_cuda13() {
  constexpr long kFirstRelease = 580;
  constexpr std::string_view kPrefix = "/libcuda.so.";
  const char* link = loaded_library("libcuda.so");
  std::array<char, PATH_MAX> path{};
  if (link == nullptr || realpath(link, path.data()) == nullptr) return false;
  const char* name = strstr(path.data(), kPrefix.data());
  const long release = name != nullptr ? strtol(name + kPrefix.size(), nullptr, 10) : 0;
  return release > 1 && release < kFirstRelease;
}

bool attempt_major(Search& search, int major, const char* runtime) {
  const char* slash = runtime != nullptr ? strrchr(runtime, '/') : nullptr;
  if (slash != nullptr && search.attempt_near({runtime, slash}, major)) return true;
  if (search.attempt(major == 12 ? "libcupti.so.12" : "libcupti.so.13")) return true;
  for (const char* toolkit : std::initializer_list<const char*>{
           getenv("CUDA_HOME"), getenv("CUDA_PATH"), RANKSCOPE_CUDA_TOOLKIT, "/usr/local/cuda"}) {
    if (toolkit != nullptr && toolkit[0] == '/' && search.attempt_near(toolkit, major)) return true;
  }
  return false;
}

}  // namespace

bool subscribe(CUpti_CallbackFunc callback) {
  Search search(callback);
  // Two copies in one process would fight over the driver, so the application's comes first.
  const char* chosen = loaded_library("libcupti");
  if (chosen == nullptr) chosen = getenv("RANKSCOPE_CUPTI_LIBRARY");
  if (chosen != nullptr && chosen[0] != '\0') {
    search.attempt(chosen);
    return search.conclude(chosen);
  }
  // The driver is new enough for the application's own CUDA, but perhaps not for the next.
  const int first =
      loaded_library("libcudart.so.12") != nullptr || driver_predates_cuda13() ? 12 : 13;
  const char* runtime = loaded_library("libcudart");
  if (!attempt_major(search, first, runtime)) attempt_major(search, first == 12 ? 13 : 12, runtime);
  return search.conclude("libcupti.so.13 or libcupti.so.12");
}

std::int64_t timestamp_ns() {
  std::uint64_t stamp = 0;
  if (library.get_timestamp(&stamp) != CUPTI_SUCCESS) return wire::clock_ns(CLOCK_REALTIME);
  return static_cast<std::int64_t>(stamp & INT64_MAX);
}

const char* describe(CUptiResult result) {
  const char* text = nullptr;
  library.get_result_string(result, &text);
  return text != nullptr ? text : "an unknown error";
}

}  // namespace rankscope::recorder::cupti
