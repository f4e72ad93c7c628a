#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/os/file.hpp"

namespace rankscope::agent {

// The agent's main thread sleeps here. Whatever gives it a callback must outlive its last run.
class Loop {
 public:
  using Callback = std::function<void()>;

  Loop();

  void watch(int fd, Callback on_readable) { watched_[fd] = std::move(on_readable); }
  void unwatch(int fd) { watched_.erase(fd); }
  void after(std::int64_t delay_ns, Callback callback);
  void every(std::int64_t period_ns, const Callback& callback);

  // Runs on every turn, and gives whether the loop may then sleep.
  void before_sleeping(std::function<bool()> callback) { before_sleeping_ = std::move(callback); }

  // The only member that other threads may call.
  void post(Callback callback);

  // Runs `work` on a thread of its own, and then `on_done` here, with its result.
  void in_background(auto work, auto on_done) {
    std::thread([this, work, on_done] {
      post([on_done, result = work()] { on_done(result); });
    }).detach();
  }

  // False if the time passed first.
  bool run_until(const std::function<bool()>& condition, std::int64_t timeout_ns = kForEver);

  static constexpr std::int64_t kForEver = 1LL << 61;

 private:
  void turn(std::int64_t until_ns);

  std::map<int, Callback> watched_;
  std::multimap<std::int64_t, Callback> timers_;
  std::function<bool()> before_sleeping_;
  os::UniqueFd wake_;
  std::mutex posted_mutex_;
  std::vector<Callback> posted_;
};

}  // namespace rankscope::agent
