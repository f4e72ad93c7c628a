// Profiles get shared, so whatever looks like a secret is masked before it is stored.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rankscope::os {

constexpr std::string_view kMask = "***";

// The value of a variable or tag: all of it if the name suggests a secret, else its secret parts.
std::string masked_value(std::string_view name, std::string_view value);

// One line, quoted as for a shell.
std::string masked_command(const std::vector<std::string>& arguments);

}  // namespace rankscope::os
