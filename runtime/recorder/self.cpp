#include "runtime/recorder/self.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>

namespace rankscope::recorder {
namespace {

// By hand, since glibc 2.38 gave strtol a new symbol.
std::int64_t take_digits(const char*& text) {
  std::int64_t number = 0;
  int digits = 0;
  for (; *text >= '0' && *text <= '9' && digits < 18; ++text, ++digits) {
    number = number * 10 + (*text - '0');
  }
  return digits == 0 ? -1 : number;
}

int number_in(char* const* environment, const char* variable) {
  const char* text = value_in(environment, variable);
  if (text == nullptr) return -1;
  const int number = take_number(text);
  return *text == '\0' ? number : -1;
}

std::int64_t number_after(const char* text, const char* label) {
  const char* place = strstr(text, label);
  if (place == nullptr) return -1;
  place += strlen(label);
  place += strspn(place, " \t");
  return take_digits(place);
}

// Not ru_maxrss, which after exec still holds the peak of the launcher that forked this process.
std::int64_t own_peak_kib() {
  std::array<char, 2048> status{};
  read_into("/proc/self/status", status.data(), status.size() - 1);
  return number_after(status.data(), "VmHWM:");
}

std::int64_t to_ns(timeval time) { return time.tv_sec * 1'000'000'000 + time.tv_usec * 1000; }

}  // namespace

std::size_t read_into(const char* path, char* buffer, std::size_t bytes) {
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return 0;
  const ssize_t count = read(fd, buffer, bytes);
  close(fd);
  return count > 0 ? count : 0;
}

// The last one counts, as it does for the loader.
const char* value_in(char* const* environment, const char* name) {
  const std::size_t length = strlen(name);
  const char* value = nullptr;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const char* entry = *environment;
    if (strncmp(entry, name, length) == 0 && entry[length] == '=') value = entry + length + 1;
  }
  return value;
}

std::size_t length_of(char* const* environment) {
  std::size_t length = 0;
  while (environment != nullptr && environment[length] != nullptr) ++length;
  return length;
}

int take_number(const char*& text) {
  const std::int64_t number = take_digits(text);
  return number > INT_MAX ? -1 : static_cast<int>(number);
}

int launcher_rank(char* const* environment) {
  const int rank = number_in(environment, "OMPI_COMM_WORLD_RANK");
  return rank >= 0 ? rank : number_in(environment, "PMI_RANK");
}

int worker_rank(char* const* environment) {
  // RANK alone is too common a name to go by.
  return number_in(environment, "LOCAL_RANK") >= 0 || number_in(environment, "WORLD_SIZE") >= 0
             ? number_in(environment, "RANK")
             : -1;
}

std::uint64_t pid_namespace() {
  std::array<char, 48> link{};
  if (readlink("/proc/self/ns/pid", link.data(), link.size() - 1) <= 0) return 0;
  return number_after(link.data(), "[");
}

void describe_start(wire::ProcessPage& page) {
  page.pid = getpid();
  page.parent_pid = getppid();
  page.launcher_rank = launcher_rank(environ);
  page.worker_rank = worker_rank(environ);
  sched_getaffinity(0, sizeof(page.affinity), &page.affinity);
  page.command_bytes = read_into("/proc/self/cmdline", page.command, sizeof(page.command));
  page.pid_namespace = pid_namespace();
}

void describe_exit(wire::ProcessPage& page) {
  sched_getaffinity(page.pid, sizeof(page.affinity), &page.affinity);
  rusage own{};
  rusage children{};
  getrusage(RUSAGE_SELF, &own);
  getrusage(RUSAGE_CHILDREN, &children);
  std::array<char, 512> io{};
  read_into("/proc/self/io", io.data(), io.size() - 1);
  page.final_usage = {.user_ns = to_ns(own.ru_utime) + to_ns(children.ru_utime),
                      .system_ns = to_ns(own.ru_stime) + to_ns(children.ru_stime),
                      .minor_faults = own.ru_minflt + children.ru_minflt,
                      .major_faults = own.ru_majflt + children.ru_majflt,
                      .voluntary_switches = own.ru_nvcsw + children.ru_nvcsw,
                      .involuntary_switches = own.ru_nivcsw + children.ru_nivcsw,
                      .peak_resident_bytes = std::max(own_peak_kib(), children.ru_maxrss) * 1024,
                      .read_chars = number_after(io.data(), "rchar: "),
                      .written_chars = number_after(io.data(), "wchar: "),
                      .read_bytes = number_after(io.data(), "\nread_bytes: "),
                      .written_bytes = number_after(io.data(), "\nwrite_bytes: ")};
}

}  // namespace rankscope::recorder
