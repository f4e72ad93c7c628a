#include "runtime/sampling/call_paths/instructions.hpp"

#include <array>
#include <cstring>

#include "runtime/sampling/process_memory.hpp"

namespace rankscope::sampling {

#ifdef __x86_64__
namespace {

constexpr std::uint8_t kCall = 0xe8, kIndirect = 0xff, kBound = 0xf2;
constexpr std::uint8_t kCallThroughSlot = 0x15, kJumpThroughSlot = 0x25;
constexpr std::array<std::uint8_t, 4> kEndBranch = {0xf3, 0x0f, 0x1e, 0xfa};

std::int32_t displacement_at(const std::uint8_t* bytes) {
  std::int32_t displacement = 0;
  std::memcpy(&displacement, bytes, sizeof displacement);
  return displacement;
}

std::uint64_t past_linkage_table(int pid, std::uint64_t target) {
  const auto code = read_value<std::array<std::uint8_t, 12>>(pid, target);
  if (!code) return target;
  std::size_t at = std::equal(kEndBranch.begin(), kEndBranch.end(), code->begin()) ? 4 : 0;
  if ((*code)[at] == kBound) ++at;
  if ((*code)[at] != kIndirect || (*code)[at + 1] != kJumpThroughSlot) return target;
  return read_value(pid, target + at + 6 + displacement_at(&(*code)[at + 2])).value_or(0);
}

// The length of an indirect call, from the two bytes that give its operand; 0 for no call.
int indirect_call_bytes(std::uint8_t operand, std::uint8_t index) {
  const int mode = operand >> 6;
  const int base = operand & 7;
  if ((operand >> 3 & 7) != 2) return 0;
  if (mode == 3) return 2;
  const bool is_absolute = mode == 0 && (base == 4 ? index & 7 : base) == 5;
  return (base == 4 ? 3 : 2) + (mode == 1 ? 1 : 0) + (mode == 2 || is_absolute ? 4 : 0);
}

}  // namespace

std::optional<std::uint64_t> decode_call(int pid, std::uint64_t return_address,
                                         const std::function<bool(std::uint64_t)>& is_code) {
  constexpr int kLongest = 7;
  const auto code =
      read_value<std::array<std::uint8_t, kLongest + 1>>(pid, return_address - kLongest);
  if (!code) return std::nullopt;
  const std::uint8_t* end = code->data() + kLongest;
  const std::uint64_t target = return_address + displacement_at(end - 4);
  if (end[-5] == kCall && is_code(target)) return past_linkage_table(pid, target);
  if (end[-6] == kIndirect && end[-5] == kCallThroughSlot) return read_value(pid, target);
  for (int bytes = 2; bytes <= kLongest; ++bytes) {
    if (end[-bytes] == kIndirect && indirect_call_bytes(end[1 - bytes], end[2 - bytes]) == bytes)
      return 0;
  }
  return std::nullopt;
}
#else
std::optional<std::uint64_t> decode_call(int /*pid*/, std::uint64_t /*return_address*/,
                                         const std::function<bool(std::uint64_t)>& /*is_code*/) {
  return std::nullopt;
}
#endif

}  // namespace rankscope::sampling
