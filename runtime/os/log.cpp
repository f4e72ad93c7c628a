#include "runtime/os/log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>

#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::os {
namespace {

constexpr std::size_t kMaxLogBytes = std::size_t{16} << 20U;

std::atomic<bool> is_log_open = false;
std::atomic<std::size_t> logged_bytes = 0;

}  // namespace

void open_log(const std::filesystem::path& path) {
  const UniqueFd file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file || dup2(file.get(), STDERR_FILENO) < 0) throw_errno("cannot write " + path.string());
  is_log_open = true;
}

bool is_logging() { return is_log_open; }

void log(std::string_view text) {
  if (!is_logging()) return;
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  constexpr long kDaySeconds = 86400;
  const long seconds = now.tv_sec % kDaySeconds;
  std::array<char, 64> lead{};
  std::snprintf(lead.data(), lead.size(), "%02ld:%02ld:%02ld.%06ld %d ", seconds / 3600,
                seconds / 60 % 60, seconds % 60, now.tv_nsec / 1000, getpid());
  std::string line = lead.data() + printable(text) + "\n";
  if ((logged_bytes += line.size()) > kMaxLogBytes) {
    is_log_open = false;
    line = "The log is full, and ends here.\n";
  }
  write_all(STDERR_FILENO, line);
}

}  // namespace rankscope::os
