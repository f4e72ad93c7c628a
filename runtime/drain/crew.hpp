// The threads that decode beside the collector's own. When ranks fill every core, whatever one
// thread decodes comes out of one rank's time, and the others wait for that rank. Threads that work
// at the same moment, each beside its own ranks, hold the job up only for the longest share.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace rankscope::drain {

class Crew {
 public:
  // Neighbours in `cpus` should be neighbours in the machine. With none, there are no helpers.
  explicit Crew(std::vector<int> cpus);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  [[nodiscard]] const std::vector<int>& cpus() const { return cpus_; }
  [[nodiscard]] std::size_t most_threads() const { return most_threads_; }

  // Starts helpers as needed. Gives how many threads there are, up to `threads`, the caller's too.
  std::size_t hire(std::size_t threads);

  // Calls work(share) for each share below `shares`, on that part of the CPUs, and waits for all.
  // There must be as many threads.
  void run(std::size_t shares, const std::function<void(std::size_t share)>& work);

 private:
  struct Helper;

  void serve(Helper& helper);
  void move_to_share(Helper& helper, std::size_t share, std::size_t shares) const;

  std::vector<int> cpus_;
  std::size_t most_threads_;
  std::vector<std::unique_ptr<Helper>> helpers_;
  const std::function<void(std::size_t)>* work_ = nullptr;  // none tells a helper to end
  std::mutex mutex_;
  std::condition_variable all_done_;
  std::size_t working_ = 0;
};

}  // namespace rankscope::drain
