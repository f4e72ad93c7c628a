#include "runtime/recorder/mpi/bindings.hpp"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/mpi/dispatch.hpp"
#include "runtime/recorder/mpi/lookup.hpp"

namespace rankscope::recorder::mpi {

constinit std::atomic<bool> has_met_binding = false;

namespace {

using Slot = const std::uint64_t*;
constexpr int kHopBits = 16;

bool is_in_binding(std::uint64_t address) {
  const char* name = exec::file_name(file_of(reinterpret_cast<void*>(address)));
  for (const char* prefix : {"libmpi_mpifh", "libmpi_usempi", "libmpifort", "libmpichfort"}) {
    if (std::strncmp(name, prefix, std::strlen(prefix)) == 0) return true;
  }
  return false;
}

// How many words above this return address the next one lies, or 0. The unwinder is the one that
// the Fortran runtime has loaded.
std::uint64_t measure_hop(Slot slot) {
  const ErrnoGuard guard;
  if (!is_in_binding(*slot)) return 0;
  has_met_binding = true;
  struct Search {
    decltype(&_Unwind_GetIP) address_of;
    decltype(&_Unwind_GetCFA) stack_of;
    Slot slot, found;
    bool has_passed;
  } search{reinterpret_cast<decltype(&_Unwind_GetIP)>(find_symbol(RTLD_NEXT, "_Unwind_GetIP")),
           reinterpret_cast<decltype(&_Unwind_GetCFA)>(find_symbol(RTLD_NEXT, "_Unwind_GetCFA")),
           slot, slot, false};
  const auto walk =
      reinterpret_cast<decltype(&_Unwind_Backtrace)>(find_symbol(RTLD_NEXT, "_Unwind_Backtrace"));
  if (walk == nullptr || search.address_of == nullptr || search.stack_of == nullptr) return 0;
  walk(
      [](_Unwind_Context* frame, void* data) {
        auto& it = *static_cast<Search*>(data);
        const std::uint64_t address = it.address_of(frame);
        if (!it.has_passed) {
          it.has_passed = address == *it.slot;
          return _URC_NO_REASON;
        }
        it.found = reinterpret_cast<Slot>(it.stack_of(frame)) - 1;
        while (it.found > it.slot && *it.found != address) --it.found;
        return _URC_END_OF_STACK;
      },
      &search);
  const std::uint64_t words = search.found - slot;
  return words >> kHopBits == 0 ? words : 0;
}

// A function's frame has one size at each of its calls, so the unwinder is asked once.
std::uint64_t hop_from(Slot slot) {
  constexpr int kTableBits = 13;
  constexpr std::size_t kMaxProbes = 16;
  static constinit std::atomic<std::uint64_t> hops[(1 << kTableBits) + kMaxProbes];

  const std::uint64_t key = *slot << kHopBits;
  for (auto& entry :
       std::span(hops + (key * 0x9e3779b97f4a7c15 >> (64 - kTableBits)), kMaxProbes)) {
    std::uint64_t held = entry.load(std::memory_order_relaxed);
    if (held == 0) entry.store(held = key | measure_hop(slot), std::memory_order_relaxed);
    if ((held ^ key) >> kHopBits == 0) return held ^ key;
  }
  return 0;
}

}  // namespace

std::uint64_t site_beyond_binding(std::uint64_t frame) {
  Slot slot = reinterpret_cast<Slot>(std::max(frame, std::exchange(unbound_frame, 0))) + 1;
  while (const std::uint64_t words = hop_from(slot)) slot += words;
  return *slot;
}

}  // namespace rankscope::recorder::mpi
