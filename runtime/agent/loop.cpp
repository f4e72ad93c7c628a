#include "runtime/agent/loop.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "runtime/wire/layout.hpp"

namespace rankscope::agent {

Loop::Loop() : wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_) os::throw_errno("eventfd");
  watch(wake_.get(), [this] {
    eventfd_t count = 0;
    eventfd_read(wake_.get(), &count);
    std::vector<Callback> callbacks;
    {
      const std::scoped_lock lock(posted_mutex_);
      callbacks.swap(posted_);
    }
    for (const Callback& callback : callbacks) callback();
  });
}

void Loop::after(std::int64_t delay_ns, Callback callback) {
  timers_.emplace(wire::clock_ns() + delay_ns, std::move(callback));
}

void Loop::every(std::int64_t period_ns, const Callback& callback) {
  after(period_ns, [this, period_ns, callback] {
    callback();
    every(period_ns, callback);
  });
}

void Loop::post(Callback callback) {
  const std::scoped_lock lock(posted_mutex_);
  posted_.push_back(std::move(callback));
  eventfd_write(wake_.get(), 1);
}

bool Loop::run_until(const std::function<bool()>& condition, std::int64_t timeout_ns) {
  const std::int64_t deadline_ns = wire::clock_ns() + timeout_ns;
  while (true) {
    const bool may_sleep = !before_sleeping_ || before_sleeping_();
    if (condition()) return true;
    if (wire::clock_ns() >= deadline_ns) return false;
    turn(may_sleep ? deadline_ns : 0);
  }
}

void Loop::turn(std::int64_t until_ns) {
  std::vector<pollfd> fds;
  fds.reserve(watched_.size());
  for (const auto& [fd, callback] : watched_) fds.push_back({.fd = fd, .events = POLLIN});
  if (!timers_.empty()) until_ns = std::min(until_ns, timers_.begin()->first);
  const std::int64_t sleep_ns = std::max<std::int64_t>(until_ns - wire::clock_ns(), 0);
  const timespec timeout{sleep_ns / 1'000'000'000, sleep_ns % 1'000'000'000};
  ppoll(fds.data(), fds.size(), &timeout, nullptr);

  for (const pollfd& ready : fds) {
    const auto entry = watched_.find(ready.fd);
    // A copy, since a callback may unwatch itself.
    if (ready.revents != 0 && entry != watched_.end()) Callback(entry->second)();
  }
  const std::int64_t now_ns = wire::clock_ns();
  while (!timers_.empty() && timers_.begin()->first <= now_ns) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

}  // namespace rankscope::agent
