#pragma once

#include <string>
#include <string_view>

namespace rankscope::placement {

// hwloc's exported XML, one element a line, less everything that differs between identical nodes.
std::string portable_xml(std::string_view exported);

}  // namespace rankscope::placement
