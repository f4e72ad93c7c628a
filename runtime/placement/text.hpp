// Reading the comma lists and "key: value" files that describe CPUs and GPUs.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

namespace rankscope::placement {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == text.npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

// Keeps empty pieces, but "" has none.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t begin = 0; !text.empty() && begin <= text.size();) {
    pieces.push_back(text.substr(begin, text.find(separator, begin) - begin));
    begin += pieces.back().size() + 1;
  }
  return pieces;
}

inline std::optional<int> parse_whole_number(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < 0) return std::nullopt;
  return number;
}

}  // namespace rankscope::placement
