// The figures and names in a report's tables.
#pragma once

#include <fmt/format.h>

#include "runtime/os/format.hpp"
#include "runtime/report/layout.hpp"

namespace rankscope::report::cell {

inline Cell number(double value, std::string text) {
  Cell cell(std::move(text));
  cell.value = value;
  return cell;
}

inline Cell duration(std::int64_t ns) { return number(ns, os::format_duration(ns)); }
inline Cell bytes(std::int64_t size) { return number(size, os::format_bytes(size)); }
inline Cell count(std::int64_t times) { return number(times, os::format_count(times)); }
inline Cell ordinal(std::int64_t place) { return number(place, std::to_string(place)); }
inline Cell percent(double share) { return number(share, os::format_percent(share)); }
inline Cell factor(double share) { return number(share, fmt::format("{:.2f}", share)); }

inline Cell unless_zero(Cell cell) { return cell.value == 0 ? Cell() : std::move(cell); }

inline Cell linked(Cell cell, std::string_view link, std::string target) {
  if (!target.empty()) cell.link = link;
  cell.target = std::move(target);
  return cell;
}

inline Cell rank(std::int32_t row) {
  return linked(ordinal(row), "rank", row < 0 ? "" : std::to_string(row));
}
// A call, a kernel or a phase, which the page can find in the timeline.
inline Cell name(const std::string& text) { return linked(text, "name", text); }
// The page finds this one in the flame graph.
inline Cell function(const std::string& signature) {
  const std::string text = os::without_parameters(signature);
  return linked(text, "function", text);
}

}  // namespace rankscope::report::cell
