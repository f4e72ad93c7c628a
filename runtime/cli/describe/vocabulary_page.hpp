#pragma once

#include <string>

namespace rankscope::cli {

// The manual's vocabulary.md, from the tables that the programs use.
std::string vocabulary_page();

}  // namespace rankscope::cli
