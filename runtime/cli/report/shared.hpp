// What `report`, `record` and `compare` have in common.
#pragma once

#include <string>

#include "runtime/analysis/report.hpp"
#include "runtime/cli/command.hpp"
#include "runtime/records/record.hpp"

namespace rankscope::cli {

Parameter json_parameter();
Parameter top_parameter();
Parameter store_parameter();

// The option's value, which must be a whole number from 1 up.
std::size_t count_option(const Arguments& arguments, const std::string& name, std::size_t fallback);
// The most rows of a table.
std::size_t top_option(const Arguments& arguments);
records::Store store_option(const Arguments& arguments);

// Shows progress if standard error is a terminal and the work takes a while.
analysis::Report analyse_with_progress(const Reader& reader);

// Writes to standard output, and throws if that fails.
void print(const std::string& text);

}  // namespace rankscope::cli
