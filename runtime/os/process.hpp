// What /proc says of a process.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rankscope::os {

// /proc/PID/NAME. Empty if it cannot be read.
std::string process_file(int pid, const char* name);

// `stat` after the command's name, which comes first and may hold spaces and brackets.
std::string_view stat_fields(std::string_view stat);

std::optional<int> parent_of(int pid);  // empty once it has been reaped

// Tells a process from a later one with its id. Empty once it has ended.
std::string start_time_of(int pid);

}  // namespace rankscope::os
