#include "runtime/os/space.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/os/file.hpp"

namespace rankscope::os {
namespace {

constexpr std::int64_t kAmpleBytes = std::int64_t{1} << 60;

Space with_floor(std::int64_t size_bytes, std::int64_t free_bytes) {
  constexpr std::int64_t kMaxFloorBytes = 1 << 30;
  return {size_bytes, free_bytes - std::min(size_bytes / 20, kMaxFloorBytes)};
}

std::int64_t memory_figure(const std::string& meminfo, std::string_view label) {
  const std::size_t at = meminfo.find(label);
  return at == std::string::npos ? kAmpleBytes : std::atol(&meminfo[at + label.size()]) * 1024;
}

}  // namespace

Space space_of(const std::filesystem::path& folder) {
  Space space{kAmpleBytes, kAmpleBytes};
  struct statfs system {};
  if (statfs(folder.c_str(), &system) != 0) return space;
  const auto bytes = [&](auto blocks) {
    return static_cast<std::int64_t>(blocks) * system.f_frsize;
  };
  if (system.f_blocks > 0) space = with_floor(bytes(system.f_blocks), bytes(system.f_bavail));
  if (system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC) return space;
  const std::string meminfo = read_file("/proc/meminfo").value_or("");
  const Space memory =
      with_floor(memory_figure(meminfo, "MemTotal:"), memory_figure(meminfo, "MemAvailable:"));
  return {std::min(space.size_bytes, memory.size_bytes / 8),
          std::min(space.spare_bytes, memory.spare_bytes), true};
}

}  // namespace rankscope::os
