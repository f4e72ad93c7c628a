#include "runtime/options/output_pattern.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"

namespace rankscope::options {
namespace {

// Takes one field, such as "j" or "q{HOME}", off the front of `rest`.
std::string take_field(std::string_view& rest, const OutputFields& fields) {
  const char letter = rest.empty() ? '\0' : rest.front();
  if (const std::size_t end = rest.find('}');
      rest.starts_with("q{") && end > 2 && end != rest.npos) {
    const std::string name(rest.substr(2, end - 2));
    rest.remove_prefix(end + 1);
    const auto value = fields.variable(name);
    if (!value) throw BadValue("the variable " + os::valid_utf8(name) + " in %q{} is not set");
    return *value;
  }
  rest.remove_prefix(rest.empty() ? 0 : 1);
  switch (letter) {
    case '%':
      return "%";
    case 'j':
      return fields.job;
    case 's':
      return fields.step;
    case 'u':
      return fields.user;
    case 'A':
      return fields.array_job.empty() ? fields.job : fields.array_job;
    case 'a':
      return fields.array_task.empty() ? "0" : fields.array_task;
    case 'x': {
      std::string name = fields.job_name;
      std::ranges::replace(name, '/', '_');
      return name;
    }
    default:
      throw BadValue("'%" + os::valid_utf8(std::string(letter == '\0' ? 0 : 1, letter)) +
                     "' is not one of %j, %s, %x, %u, %A, %a, %q{VAR} and %%");
  }
}

std::string substituted(std::string_view pattern, const OutputFields& fields) {
  std::string text;
  // No shell expands this after "=", or in an #SBATCH line.
  if (pattern == "~" || pattern.starts_with("~/")) {
    std::string_view home = "q{HOME}";
    text = take_field(home, fields);
    pattern.remove_prefix(1);
  }
  while (!pattern.empty()) {
    const char letter = pattern.front();
    pattern.remove_prefix(1);
    text += letter == '%' ? take_field(pattern, fields) : std::string(1, letter);
  }
  return text;
}

}  // namespace

void check_output_pattern(std::string_view pattern) {
  if (pattern.empty()) throw BadValue("it needs a path or a folder");
  substituted(pattern, {.variable = [](const std::string&) { return std::string(); }});
}

std::filesystem::path expand_output(std::string_view pattern, const OutputFields& fields,
                                    const IsFolder& is_folder, std::string_view default_name) {
  std::filesystem::path path = substituted(pattern, fields);
  if (!path.has_filename() || is_folder(path)) {
    path /= substituted(default_name, fields);
  }
  return path;
}

}  // namespace rankscope::options
