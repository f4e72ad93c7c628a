// A shared file system can stand still for minutes, and a job must not wait for its profile's sake.
#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <thread>

namespace rankscope::step {

inline bool file_system_has_stalled = false;

// Gives what `work` gives or throws, or nothing if that takes over a second. After that no call
// waits at all. The work then goes on by itself, so it must own all that it uses.
template <typename Work>
auto unless_stalled(Work work) -> std::optional<decltype(work())> {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread thread(std::move(task));
  const std::chrono::seconds patience(file_system_has_stalled ? 0 : 1);
  if (result.wait_for(patience) != std::future_status::ready) {
    file_system_has_stalled = true;
    thread.detach();
    return std::nullopt;
  }
  thread.join();  // A process with a second thread cannot enter a container.
  return result.get();
}

}  // namespace rankscope::step
