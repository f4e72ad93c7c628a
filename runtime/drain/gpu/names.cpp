#include "runtime/drain/gpu/names.hpp"

#include <cxxabi.h>

#include <array>
#include <memory>

namespace rankscope::drain {
namespace {

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free);
  return text != nullptr ? text.get() : symbol;
}

bool is_variant(std::string_view suffix) {
  return suffix == "ptsz" || suffix == "ptds" ||
         (suffix.size() > 1 && suffix[0] == 'v' &&
          suffix.find_first_not_of("0123456789", 1) == std::string_view::npos);
}

std::string call_name(std::string_view call) {
  if (call.starts_with("__cuda")) call.remove_prefix(2);  // what <<<>>> calls in CUDA 13
  for (auto cut = call.rfind('_');
       cut != std::string_view::npos && is_variant(call.substr(cut + 1)); cut = call.rfind('_')) {
    call = call.substr(0, cut);
  }
  return std::string(call);
}

}  // namespace

NameRow gpu_name(wire::GpuCategory category, const std::string& text) {
  using enum wire::GpuCategory;
  switch (category) {
    case kRuntimeCall:
    case kDriverCall:
      return spool::make_name("cuda_api", call_name(text));
    case kDriverWork:
      return spool::make_name("driver", text);
    case kOverhead:
      return spool::make_name("overhead", text);
    case kSync:
      return spool::make_name("sync", text);
    case kMemory:
      return spool::make_name("memory", text);
    case kKernel:
      return spool::make_name("kernel", demangle(text));
    case kMemcpy:
      return spool::make_name("memcpy", text);
    case kMemset:
      break;
  }
  return spool::make_name("memset", text);
}

bool is_launch(std::string_view call) {
  const auto has = [&](std::string_view word) { return call.find(word) != std::string_view::npos; };
  return has("Launch") || has("launch") || has("Memcpy") || has("Memset");
}

bool is_poll(std::string_view call) {
  return call.find("Query") != std::string_view::npos ||
         call.find("StreamWaitEvent") != std::string_view::npos;
}

std::string cupti_release(std::uint32_t version) {
  using std::to_string;
  if (version >= 130'000) {
    return to_string(version / 10'000) + "." + to_string(version / 100 % 100) + "." +
           to_string(version % 100);
  }
  constexpr std::uint32_t kFirst = 18;
  constexpr std::array kReleases{"12.0-12.1", "12.1", "12.2", "12.3", "12.4",  "12.5",
                                 "12.6",      "12.7", "12.8", "12.9", "12.9.1"};
  return version - kFirst < kReleases.size() ? kReleases[version - kFirst]
                                             : "API " + to_string(version);
}

}  // namespace rankscope::drain
