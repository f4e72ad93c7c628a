// Finds an instruction's line in a code object's table.
#pragma once

#include <cstdint>
#include <string_view>

namespace rankscope::sampling::python {

// `instruction` counts units of two bytes. Gives 0 for one that has no line.
int line_of(int minor, std::string_view table, int first_line, std::int64_t instruction);

}  // namespace rankscope::sampling::python
