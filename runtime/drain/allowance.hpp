#pragma once

#include <atomic>
#include <cstddef>

namespace rankscope::drain {

// A share of the memory that all of a node's processes may have for one purpose, so that the agent
// stays bounded however many ranks leak requests or never reuse a tag.
template <typename Purpose, std::size_t kNodeBytes = 48UL << 20>
class Allowance {
 public:
  Allowance() = default;
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance() { give_back(bytes_); }

  [[nodiscard]] bool take(std::size_t bytes) {
    // Threads that come together may overdraw it, by what each asks for.
    if (node_bytes_.load(std::memory_order_relaxed) + bytes > kNodeBytes) return false;
    node_bytes_ += bytes;
    bytes_ += bytes;
    return true;
  }

  // Keeps no more than `bytes`.
  void shrink_to(std::size_t bytes) {
    if (bytes < bytes_) give_back(bytes_ - bytes);
  }

 private:
  void give_back(std::size_t bytes) {
    node_bytes_ -= bytes;
    bytes_ -= bytes;
  }

  static inline std::atomic<std::size_t> node_bytes_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace rankscope::drain
