#pragma once

#include <cstddef>

namespace rankscope::drain::mpi {

// A share of the memory that all of a node's processes may have for one purpose, so that the agent
// stays bounded however many ranks leak requests or never reuse a tag.
template <typename Purpose>
class Allowance {
 public:
  static constexpr std::size_t kNodeBytes = 48UL << 20;

  Allowance() = default;
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance() { node_bytes() -= bytes_; }

  [[nodiscard]] bool take(std::size_t bytes) {
    if (node_bytes() + bytes > kNodeBytes) return false;
    node_bytes() += bytes;
    bytes_ += bytes;
    return true;
  }

 private:
  static std::size_t& node_bytes() {
    static std::size_t bytes = 0;  // the drain has one thread
    return bytes;
  }

  std::size_t bytes_ = 0;
};

}  // namespace rankscope::drain::mpi
