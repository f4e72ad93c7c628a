// What NVTX clients register. Nothing here takes a lock, since a fork could leave one held, and
// nothing is freed, since a handle may be used until the process ends.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "runtime/recorder/recorder.hpp"

namespace rankscope::recorder::nvtx {

constexpr std::size_t kMaxTextBytes = 4096;

inline std::string_view text_of(const char* text) {
  if (text == nullptr) return {};
  return {text, strnlen(text, kMaxTextBytes)};
}

// A wide string as UTF-8.
class Narrowed {
 public:
  explicit Narrowed(const wchar_t* text);
  [[nodiscard]] std::string_view text() const { return {bytes_, length_}; }

 private:
  std::size_t length_ = 0;
  char bytes_[kMaxTextBytes];
};

inline void* allocate(std::size_t bytes) {
  const int saved_errno = errno;
  void* memory = std::malloc(bytes);
  errno = saved_errno;
  return memory;
}

// Its address is the handle of a registered string. The text follows it.
struct String {
  const String* next;
  std::size_t length;
};

inline std::string_view text_of(const String* string) {
  if (string == nullptr) return {};
  return {reinterpret_cast<const char*>(string + 1), string->length};
}

// Equal texts give one handle.
const String* register_string(std::string_view text);

// A domain's handle is its number, so the null handle is the default domain.
using Domain = std::uintptr_t;

Domain register_domain(std::string_view name);
std::string_view domain_name(Domain domain);
void name_category(Domain domain, std::uint32_t category, std::string_view name);

// The domains and categories, newest first.
struct Definition;
extern std::atomic<const Definition*> newest_definition;

// How much of that list one thread has sent to the agent.
class SentDefinitions {
 public:
  void bring_up_to_date(Thread& thread) {
    if (newest_ != newest_definition.load(std::memory_order_relaxed) ||
        generation_ != fork_generation) [[unlikely]] {
      send(thread);
    }
  }

 private:
  void send(Thread& thread);

  const Definition* newest_ = nullptr;
  std::uint32_t generation_ = 0;
};

}  // namespace rankscope::recorder::nvtx
