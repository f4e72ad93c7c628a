#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::os {

// Each byte that is not part of valid UTF-8, and each zero, becomes U+FFFD.
std::string valid_utf8(std::string_view text);

std::string format_bytes(std::int64_t bytes);  // "1.5 MiB"
std::string format_duration(std::int64_t ns);  // "12.3 ms"
std::string format_count(std::int64_t count);  // "1,234,567"

// As a shell would need it: quoted only if it has to be.
std::string shell_quoted(std::string_view word);

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);  // "" gives none
std::string joined(const std::vector<std::string>& words, std::string_view separator);

// The whole of `text` as a decimal integer.
template <typename Integer = std::int64_t>
std::optional<Integer> to_integer(std::string_view text) {
  Integer value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace rankscope::os
