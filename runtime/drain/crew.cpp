#include "runtime/drain/crew.hpp"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <thread>
#include <utility>

#include "runtime/spool/lane.hpp"

namespace rankscope::drain {

struct Crew::Helper {
  Helper() { sem_init(&wake, 0, 0); }

  sem_t wake{};  // The standard library's semaphore spins and yields first, on a rank's core.
  std::size_t share = 0, shares = 0;
  std::thread thread;
};

Crew::Crew(std::vector<int> cpus)
    : cpus_(std::move(cpus)),
      most_threads_(std::clamp<std::size_t>(cpus_.size(), 1, spool::kMaxLanes)) {}

Crew::~Crew() {
  work_ = nullptr;
  for (const auto& helper : helpers_) sem_post(&helper->wake);
  for (const auto& helper : helpers_) helper->thread.join();
}

std::size_t Crew::hire(std::size_t threads) {
  while (helpers_.size() + 1 < std::min(threads, most_threads_)) {
    auto helper = std::make_unique<Helper>();
    try {
      helper->thread = std::thread([this, &own = *helper] { serve(own); });
      helpers_.push_back(std::move(helper));
    } catch (const std::system_error&) {
      most_threads_ = helpers_.size() + 1;  // A limit on processes has been reached.
    }
  }
  return std::min(threads, most_threads_);
}

void Crew::serve(Helper& helper) {
  while (true) {
    if (sem_wait(&helper.wake) != 0) continue;
    if (work_ == nullptr) return;
    (*work_)(helper.share);
    std::unique_lock lock(mutex_);
    if (--working_ != 0) continue;
    lock.unlock();
    all_done_.notify_one();
  }
}

// With no core idle, the kernel would wake them all on the waker's own.
void Crew::move_to_share(Helper& helper, std::size_t share, std::size_t shares) const {
  if (std::exchange(helper.share, share) == share && helper.shares == shares) return;
  helper.shares = shares;
  std::array<cpu_set_t, 8> mask{};
  for (std::size_t place = 0; place < cpus_.size(); ++place) {
    if (place * shares / cpus_.size() == share) CPU_SET_S(cpus_[place], sizeof mask, mask.data());
  }
  pthread_setaffinity_np(helper.thread.native_handle(), sizeof mask, mask.data());
}

void Crew::run(std::size_t shares, const std::function<void(std::size_t share)>& work) {
  const auto place =
      static_cast<std::size_t>(std::ranges::find(cpus_, sched_getcpu()) - cpus_.begin());
  const std::size_t own = place < cpus_.size() ? place * shares / cpus_.size() : 0;
  work_ = &work;
  working_ = shares - 1;
  for (std::size_t number = 0; number + 1 < shares; ++number) {
    // The last share has no helper of its own, so that the others seldom have to move.
    move_to_share(*helpers_[number], number == own ? shares - 1 : number, shares);
    sem_post(&helpers_[number]->wake);
  }
  work(own);
  std::unique_lock lock(mutex_);
  all_done_.wait(lock, [this] { return working_ == 0; });
}

}  // namespace rankscope::drain
