#include "runtime/os/process.hpp"

#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::os {
namespace {

constexpr std::size_t kState = 0, kParent = 1, kStartTime = 19;

std::vector<std::string> read_stat(int pid) {
  const std::string stat = process_file(pid, "stat");
  const auto fields = split(trimmed(stat_fields(stat)), ' ');
  return {fields.begin(), fields.end()};
}

}  // namespace

std::string process_file(int pid, const char* name) {
  return read_file("/proc/" + std::to_string(pid) + "/" + name).value_or("");
}

std::string_view stat_fields(std::string_view stat) {
  const std::size_t name_end = stat.rfind(')');
  return name_end == std::string_view::npos ? "" : stat.substr(name_end + 1);
}

std::optional<int> parent_of(int pid) {
  const std::vector<std::string> fields = read_stat(pid);
  return fields.size() > kParent ? to_integer<int>(fields[kParent]) : std::nullopt;
}

std::string start_time_of(int pid) {
  const std::vector<std::string> fields = read_stat(pid);
  return fields.size() <= kStartTime || fields[kState] == "Z" ? "" : fields[kStartTime];
}

}  // namespace rankscope::os
