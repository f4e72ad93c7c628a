#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rankscope::os {

// Each byte that is not part of valid UTF-8, and each zero, becomes U+FFFD.
std::string valid_utf8(std::string_view text);

// Takes the first character off valid UTF-8.
char32_t take_character(std::string_view& text);

// Control characters, and those that reorder text, become visible escapes such as \x1b.
std::string printable(std::string_view text);

// As a shell would need it: quoted only if it has to be.
std::string shell_quoted(std::string_view word);

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);  // "" gives none
std::string joined(const std::vector<std::string>& words, std::string_view separator);

std::vector<std::string> words_of(const char* const* list);  // up to a null pointer

// "NAME=VALUE" as a pair.
std::pair<std::string, std::string> split_assignment(std::string_view assignment);

// The whole of `text` as a decimal integer.
template <typename Integer = std::int64_t>
std::optional<Integer> to_integer(std::string_view text) {
  Integer value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace rankscope::os
