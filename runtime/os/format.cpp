#include "runtime/os/format.hpp"

#include <algorithm>
#include <array>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <cwchar>

#include "runtime/os/text.hpp"

namespace rankscope::os {
namespace {

std::string fixed(double value, int decimals, const char* suffix) {
  std::array<char, 48> text{};
  std::snprintf(text.data(), text.size(), "%.*f%s", decimals, value, suffix);
  return text.data();
}

std::string three_figures(double value, const char* unit) {
  const double magnitude = std::abs(value);
  return fixed(value, magnitude < 9.995 ? 2 : magnitude < 99.95 ? 1 : 0, " ") + unit;
}

std::size_t width_of(char32_t code) {
  if (code < 0x80) return 1;
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  const int width = wcwidth(static_cast<wchar_t>(code));
  uselocale(before);
  return width < 0 ? 1 : width;
}

}  // namespace

std::string format_duration(std::int64_t ns) {
  const auto value = static_cast<double>(ns);
  if (ns == 0) return "0";
  if (std::abs(value) < 1e3) return std::to_string(ns) + " ns";
  if (std::abs(value) < 999.5e3) return three_figures(value / 1e3, "us");
  if (std::abs(value) < 999.5e6) return three_figures(value / 1e6, "ms");
  if (std::abs(value) < 7200e9) return three_figures(value / 1e9, "s");
  return three_figures(value / 3600e9, "h");
}

std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    value /= 1024;
    if (value < 1024) return three_figures(value, unit);
  }
  return three_figures(value / 1024, "PiB");
}

std::string format_percent(double share) {
  const bool small = share != 0 && std::abs(share) < 0.0995;
  return fixed(100 * share, small ? 1 : 0, "%");
}

std::string format_count(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t end = digits.size(); end > (number < 0 ? 4U : 3U);) digits.insert(end -= 3, ",");
  return digits;
}

std::string counted(std::int64_t number, std::string_view noun) {
  return format_count(number) + " " + std::string(noun) + (number == 1 ? "" : "s");
}

std::string format_date(std::int64_t unix_ns) {
  const std::time_t seconds = unix_ns / 1'000'000'000;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  char text[40];
  return {text, std::strftime(text, sizeof text, "%F %R UTC", &parts)};
}

std::string format_list(std::span<const std::int32_t> ascending, std::size_t max_runs) {
  std::string text;
  for (std::size_t first = 0, runs = 0; first < ascending.size(); ++runs) {
    if (runs == max_runs)
      return text + " and " + std::to_string(ascending.size() - first) + " more";
    std::size_t last = first;
    while (last + 1 < ascending.size() && ascending[last + 1] - 1 == ascending[last]) ++last;
    text += (first == 0 ? "" : ",") + std::to_string(ascending[first]);
    if (last > first) text += "-" + std::to_string(ascending[last]);
    first = last + 1;
  }
  return text;
}

std::string format_ranks(std::span<const std::int32_t> ascending) {
  return (ascending.size() == 1 ? "rank " : "ranks ") + format_list(ascending);
}

std::string capitalised(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] += 'A' - 'a';
  return text;
}

std::string without_parameters(std::string_view function) {
  std::string_view name = function;
  if (name.ends_with(" const")) name = name.substr(0, name.rfind(' '));
  if (name.starts_with("void ")) name = name.substr(name.find(' ') + 1);
  if (!name.ends_with(')')) return std::string(function);
  int depth = 0;
  for (std::size_t at = name.size() - 1; at > 0; --at) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth == 0) return std::string(name[at - 1] == ' ' ? function : name.substr(0, at));
  }
  return std::string(function);
}

std::size_t display_width(std::string_view text) {
  std::size_t total = 0;
  while (!text.empty()) total += width_of(take_character(text));
  return total;
}

std::string shortened(std::string_view text, std::size_t width) {
  constexpr std::string_view kEllipsis = "...";
  std::size_t tail_width = display_width(text);
  if (tail_width <= width) return std::string(text);
  const std::size_t room = width - std::min(width, kEllipsis.size());
  std::string_view tail = text;
  while (tail_width > room / 3) tail_width -= width_of(take_character(tail));
  std::string head;
  for (std::size_t used = tail_width;;) {
    const char* const start = text.data();
    used += width_of(take_character(text));
    if (used > room) return head.append(kEllipsis).append(tail);
    head.append(start, text.data());
  }
}

}  // namespace rankscope::os
