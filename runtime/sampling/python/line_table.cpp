#include "runtime/sampling/python/line_table.hpp"

namespace rankscope::sampling::python {
namespace {

// Pairs of bytes: how much code, and how far its line is from the one before.
int line_in_pairs(std::string_view table, std::int64_t line, std::int64_t offset) {
  constexpr std::int8_t kNoLine = -128;
  for (; table.size() >= 2; table.remove_prefix(2)) {
    const auto step = static_cast<std::int8_t>(table[1]);
    if (step != kNoLine) line += step;
    offset -= static_cast<std::uint8_t>(table[0]);
    if (offset < 0) return step == kNoLine ? 0 : static_cast<int>(line);
  }
  return 0;
}

// Six bits to a byte, lowest first, and then the sign in the lowest bit.
std::int64_t signed_number(std::string_view bytes) {
  constexpr std::size_t kMostBytes = 6;
  std::int64_t number = 0;
  for (std::size_t at = 0; at < bytes.size() && at < kMostBytes; ++at) {
    number |= std::int64_t{bytes[at] & 63} << (6 * at);
    if ((bytes[at] & 64) == 0) break;
  }
  return (number & 1) != 0 ? -(number >> 1) : number >> 1;
}

// Each entry begins with the only byte whose top bit is set, which holds its form and its length.
int line_in_locations(std::string_view table, std::int64_t line, std::int64_t instruction) {
  enum Form { kSameLine = 10, kLineAfterNext = 12, kNoColumns, kLong, kNoLine };
  for (std::size_t at = 0; at < table.size(); ++at) {
    const auto head = static_cast<std::uint8_t>(table[at]);
    if (head < 128) continue;
    const int form = head >> 3 & 15;
    if (form >= kSameLine && form <= kLineAfterNext) line += form - kSameLine;
    if (form == kNoColumns || form == kLong) line += signed_number(table.substr(at + 1));
    instruction -= (head & 7) + 1;
    if (instruction < 0) return form == kNoLine ? 0 : static_cast<int>(line);
  }
  return 0;
}

}  // namespace

int line_of(int minor, std::string_view table, int first_line, std::int64_t instruction) {
  if (instruction < 0) return first_line;
  return minor == 10 ? line_in_pairs(table, first_line, 2 * instruction)
                     : line_in_locations(table, first_line, instruction);
}

}  // namespace rankscope::sampling::python
