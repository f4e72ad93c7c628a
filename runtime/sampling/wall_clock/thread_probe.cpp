#include "runtime/sampling/wall_clock/thread_probe.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <array>
#include <charconv>

#include "runtime/os/process.hpp"

namespace rankscope::sampling {
namespace {

// The calls that newer processors lack.
#ifdef __x86_64__
#define RANKSCOPE_OLD(...) __VA_ARGS__
#else
#define RANKSCOPE_OLD(...)
#endif

constexpr int kOnDescriptors[] = {
    SYS_read,      SYS_write,          SYS_pread64,  SYS_pwrite64,        SYS_readv,
    SYS_writev,    SYS_preadv,         SYS_pwritev,  SYS_preadv2,         SYS_pwritev2,
    SYS_fsync,     SYS_fdatasync,      SYS_close,    SYS_fstat,           SYS_ftruncate,
    SYS_fallocate, SYS_lseek,          SYS_sendfile, SYS_recvfrom,        SYS_getdents64,
    SYS_recvmsg,   SYS_sendto,         SYS_sendmsg,  SYS_copy_file_range, SYS_connect,
    SYS_splice,    SYS_sync_file_range};
constexpr int kOnPaths[] = {SYS_openat,
                            SYS_newfstatat,
                            SYS_statx,
                            SYS_unlinkat,
                            SYS_mkdirat,
                            SYS_renameat2,
                            SYS_renameat,
                            SYS_faccessat,
                            SYS_readlinkat,
                            SYS_sync,
                            SYS_syncfs,
                            SYS_msync,
                            SYS_statfs,
                            SYS_io_getevents,
                            RANKSCOPE_OLD(SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access,
                                          SYS_unlink, SYS_rename, SYS_mkdir, SYS_rmdir)};
constexpr int kLocks[] = {SYS_futex, SYS_flock, SYS_fcntl, SYS_semop, SYS_semtimedop};
constexpr int kSelects[] = {SYS_pselect6, RANKSCOPE_OLD(SYS_select)};
constexpr int kPolls[] = {SYS_ppoll, RANKSCOPE_OLD(SYS_poll)};
constexpr int kEvents[] = {SYS_epoll_pwait,     SYS_rt_sigsuspend,
                           SYS_rt_sigtimedwait, SYS_accept,
                           SYS_accept4,         RANKSCOPE_OLD(SYS_epoll_wait, SYS_pause)};

Posture posture_in(std::int64_t call, std::uint64_t first, std::uint64_t second) {
  const auto is_one_of = [&](const auto& calls) { return std::ranges::count(calls, call) > 0; };
  if (is_one_of(kOnDescriptors)) return {.state = "io", .descriptor = static_cast<int>(first)};
  if (is_one_of(kOnPaths)) return {"io"};
  if (is_one_of(kLocks)) return {.state = "lock", .lock = first};
  // To wait for no descriptors is an old way to sleep.
  if (call == SYS_nanosleep || call == SYS_clock_nanosleep || (is_one_of(kSelects) && first == 0) ||
      (is_one_of(kPolls) && second == 0)) {
    return {"sleep"};
  }
  if (is_one_of(kSelects) || is_one_of(kPolls) || is_one_of(kEvents)) return {"poll"};
  return {call == SYS_wait4 || call == SYS_waitid ? ThreadState("child") : ThreadState("blocked")};
}

std::string thread_file(int pid, int thread_id, const char* name) {
  return fmt::format("/proc/{}/task/{}/{}", pid, thread_id, name);
}

}  // namespace

ThreadProbe::ThreadProbe(int pid, int thread_id)
    : schedstat_(thread_file(pid, thread_id, "schedstat")),
      syscall_(thread_file(pid, thread_id, "syscall")),
      stat_(thread_file(pid, thread_id, "stat")),
      children_(thread_file(pid, thread_id, "children"), KernelFile::Shape::kList) {}

std::optional<SchedulerTimes> ThreadProbe::times() {
  auto text = schedstat_.read();
  if (!text) return std::nullopt;
  return SchedulerTimes{take_number(*text).value_or(0), take_number(*text).value_or(0),
                        take_number(*text).value_or(0)};
}

char ThreadProbe::state_letter() {
  std::string_view text = os::stat_fields(stat_.read().value_or(""));
  const std::string_view letter = take_word(text);
  return letter.empty() ? 'Z' : letter[0];
}

// The file has "running", or the call, its six arguments, the stack pointer and the program
// counter. Outside a call it has -1 and the last two.
std::optional<Posture> ThreadProbe::posture() {
  auto text = syscall_.read();
  if (!text) {
    const char letter = state_letter();
    if (letter == 'Z' || letter == 'X') return std::nullopt;
    return Posture{.state = letter == 'R'   ? ThreadState("running")
                            : letter == 'D' ? ThreadState("io")
                                            : ThreadState("blocked"),
                   .is_hidden = true};
  }
  const auto call = take_number(*text);
  if (!call) return Posture();
  std::array<std::uint64_t, 8> words{};
  std::size_t count = 0;
  for (std::string_view word; count < words.size() && (word = take_word(*text)).size() > 2;)
    std::from_chars(word.data() + 2, word.data() + word.size(), words[count++], 16);
  if (count < 2 || words[count - 1] == 0) return std::nullopt;
  Posture posture = posture_in(*call, words[0], words[1]);
  if (*call < 0 && state_letter() == 'D') posture.state = "io";
  posture.stack_pointer = words[count - 2];
  posture.program_counter = words[count - 1];
  return posture;
}

std::vector<int> ThreadProbe::children() {
  std::vector<int> pids;
  std::string_view text = children_.read().value_or("");
  while (const auto child = take_number(text)) pids.push_back(static_cast<int>(*child));
  return pids;
}

}  // namespace rankscope::sampling
