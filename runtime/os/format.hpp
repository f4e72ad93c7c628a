// Numbers, lists and names as people read them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rankscope::os {

std::string format_duration(std::int64_t ns);                     // "4.10 s", "12.3 ms"
std::string format_bytes(std::int64_t bytes);                     // "512 B", "1.50 MiB"
std::string format_percent(double share);                         // "92%", "3.5%"
std::string format_count(std::int64_t number);                    // "1,017"
std::string format_date(std::int64_t unix_ns);                    // "2025-01-31 14:05 UTC"
std::string counted(std::int64_t number, std::string_view noun);  // "1 rank", "4 ranks"

// "0-3,8". Numbers past `max_runs` runs are only counted.
std::string format_list(std::span<const std::int32_t> ascending, std::size_t max_runs = 8);
std::string format_ranks(std::span<const std::int32_t> ascending);  // "rank 3", "ranks 0-3,8"

std::string capitalised(std::string text);
// A C++ function's name without its list of parameters.
std::string without_parameters(std::string_view function);

// These take valid UTF-8, and count a terminal's columns.
std::size_t display_width(std::string_view text);
std::string shortened(std::string_view text, std::size_t width);  // its middle becomes "..."

}  // namespace rankscope::os
