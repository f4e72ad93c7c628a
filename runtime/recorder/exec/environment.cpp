#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/self.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::exec {
namespace {

// Copies, since a program may overwrite the strings that it was started with.
struct Started {
  Path session;
  std::array<char, PATH_MAX> recorder;
  std::array<bool, std::size(wire::kInjections)> injects;
};
constinit Started started{};

// Nsight Compute refuses to start while the variable names another tool.
void make_way_for_nsight() {
  constexpr const char* kVariable = "CUDA_INJECTION64_PATH";
  const char* library = value_in(environ, kVariable);
  if (strcmp(program_invocation_short_name, "ncu") == 0 && library != nullptr &&
      strstr(library, wire::kRecorderFile) != nullptr) {
    unsetenv(kVariable);
  }
}

}  // namespace

void remember_environment() {
  const char* session = value_in(environ, wire::kSessionVariable);
  Dl_info own{};
  if (session == nullptr || dladdr(&started, &own) == 0) return;
  snprintf(started.session.data(), started.session.size(), "%s", session);
  snprintf(started.recorder.data(), started.recorder.size(), "%s", own.dli_fname);
  make_way_for_nsight();
  for (std::size_t index = 0; index < started.injects.size(); ++index) {
    const char* library = value_in(environ, wire::kInjections[index].variable);
    started.injects[index] = library != nullptr && strstr(library, wire::kRecorderFile) != nullptr;
  }
}

const char* recorder_path() { return started.recorder.data(); }

const char* file_name(const char* path) {
  const char* slash = strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

char* copy_without_recorder(char* to, const char* list) {
  char* end = to;
  *end = '\0';
  for (std::size_t length = 0; *list != '\0'; list += length + strspn(list + length, ": ")) {
    length = strcspn(list, ": ");
    if (length == 0 ||
        memmem(list, length, wire::kRecorderFile, strlen(wire::kRecorderFile)) != nullptr) {
      continue;
    }
    if (end != to) *end++ = list[-1];
    memcpy(end, list, length);
    *(end += length) = '\0';
  }
  return end;
}

Amendments::Amendments(char* const* environment) : environment_(environment) {
  const char* session = value_in(environment, wire::kSessionVariable);
  is_profiled_ = started.session[0] != '\0' &&
                 (session == nullptr || strcmp(session, started.session.data()) == 0);
  if (!is_profiled_) return;
  add(wire::kSessionVariable, started.session.data(), "");
  add("LD_PRELOAD", started.recorder.data(), wire::kRecorderFile);
  add("ASAN_OPTIONS", wire::kAsanOption, wire::kAsanOption);
  for (std::size_t index = 0; index < started.injects.size(); ++index) {
    if (started.injects[index]) add(wire::kInjections[index].variable, started.recorder.data(), "");
  }
  // Under another root, the loader would complain of a preload that it cannot find.
  if (access(started.recorder.data(), R_OK) != 0) leave_recorder_out();
}

void Amendments::leave_recorder_out() {
  count_ = 0;
  const auto take_from = [this](const char* name) {
    const char* list = value_in(environment_, name);
    if (list != nullptr && strstr(list, wire::kRecorderFile) != nullptr) {
      variables_[count_++] = {name, list, nullptr};
    }
  };
  take_from("LD_PRELOAD");
  for (const wire::Injection& injection : wire::kInjections) take_from(injection.variable);
}

void Amendments::add(const char* name, const char* our_value, const char* sign_of_ours) {
  const char* value = value_in(environment_, name);
  if (value == nullptr) value = "";
  if (*value != '\0' && strstr(value, sign_of_ours) != nullptr) return;
  variables_[count_++] = {name, value, our_value};
}

std::size_t Amendments::bytes() const {
  std::size_t bytes = (length_of(environment_) + count_ + 1) * sizeof(char*);
  for (std::size_t index = 0; index < count_; ++index) {
    const auto& [name, users_value, our_value] = variables_[index];
    bytes += strlen(name) + strlen(users_value) + (our_value != nullptr ? strlen(our_value) : 0) +
             sizeof("=:");
  }
  return bytes;
}

char** Amendments::apply(void* memory) const {
  const std::size_t length = length_of(environment_);
  char** const entries = static_cast<char**>(memory);
  char* text = reinterpret_cast<char*>(entries + length + count_ + 1);
  char** next = entries;
  for (std::size_t index = 0; index < count_; ++index) {
    const auto& [name, users_value, our_value] = variables_[index];
    *next++ = text;
    text = stpcpy(stpcpy(text, name), "=");
    if (our_value == nullptr) {
      text = copy_without_recorder(text, users_value);
    } else {
      text = stpcpy(stpcpy(stpcpy(text, users_value), *users_value != '\0' ? ":" : ""), our_value);
    }
    ++text;
  }
  for (std::size_t entry = 0; entry < length; ++entry) {
    char* const one[] = {environment_[entry], nullptr};
    bool is_amended = false;
    for (std::size_t index = 0; index < count_; ++index) {
      is_amended = is_amended || value_in(one, variables_[index].name) != nullptr;
    }
    if (!is_amended) *next++ = one[0];
  }
  *next = nullptr;
  return entries;
}

}  // namespace rankscope::recorder::exec
