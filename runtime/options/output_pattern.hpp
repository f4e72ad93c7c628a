#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/options/settings.hpp"

namespace rankscope::options {

// What the %-fields of `output` stand for.
struct OutputFields {
  std::string job, step, job_name, user, array_job, array_task;
  Lookup variable;
};

// Throws BadValue for a field that does not exist.
void check_output_pattern(std::string_view pattern);

using IsFolder = std::function<bool(const std::filesystem::path&)>;

// The profile's path, which is relative if the pattern is. An empty pattern, or one that names a
// folder, gets `default_name`.
std::filesystem::path expand_output(std::string_view pattern, const OutputFields& fields,
                                    const IsFolder& is_folder, std::string_view default_name);

}  // namespace rankscope::options
