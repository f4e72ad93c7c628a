#include "runtime/drain/session_folder.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "runtime/drain/tick_clock.hpp"

namespace rankscope::drain {

SessionFolder::SessionFolder(std::filesystem::path path, const options::Settings& settings)
    : path_(std::move(path)), ticks_are_cycles_(TickClock::cycles_are_usable()) {
  const os::UniqueFd file = os::open_file(path_ / wire::kControlFile, O_RDWR | O_CREAT | O_EXCL);
  if (file && (errno = posix_fallocate(file.get(), 0, wire::kPageBytes)) == 0) {
    control_ = os::Mapping(file.get(), wire::kPageBytes);
  }
  if (!control_) os::throw_errno("cannot write in " + settings.chunk_dir);
  control().ticks_are_cycles = ticks_are_cycles_ ? 1 : 0;
  control().gpu = {.stall_ns = settings.gpu_stall_ns.value_or(0),
                   .buffer_bytes = settings.cupti_buffer_bytes,
                   .trigger = settings.capture.trigger,
                   .skipped_ranges = settings.capture.skip};
  settings.capture.range.copy(control().gpu.range, sizeof(control().gpu.range) - 1);
  control().magic = wire::kMagic;
}

void SessionFolder::ring_doorbell() const {
  control().doorbell.fetch_add(1);
  syscall(SYS_futex, &control().doorbell, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void SessionFolder::wait_for_doorbell(std::uint32_t rings, std::int64_t timeout_ns) const {
  if (timeout_ns <= 0) return;
  const timespec timeout{timeout_ns / 1'000'000'000, timeout_ns % 1'000'000'000};
  syscall(SYS_futex, &control().doorbell, FUTEX_WAIT, rings, &timeout, nullptr, 0);
}

}  // namespace rankscope::drain
