// The agent's debug log. Until it is opened, logging does nothing.
#pragma once

#include <filesystem>
#include <string_view>

namespace rankscope::os {

// Standard error goes there too, with whatever libraries print. Throws if it cannot be opened.
void open_log(const std::filesystem::path& path);
bool is_logging();
// One line, with the time and the process. Any thread or forked child may call it.
void log(std::string_view text);

}  // namespace rankscope::os
