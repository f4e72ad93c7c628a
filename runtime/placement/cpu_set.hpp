// A set of OS indexes, of CPUs or of NUMA nodes, written as a Linux list such as "0-3,8".
#pragma once

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::placement {

class CpuSet {
 public:
  static constexpr int kMaxIndex = 65535;

  // Throws std::invalid_argument, naming the part that is wrong. "" is the empty set.
  static CpuSet parse(std::string_view list);
  // `bytes` is larger for a mask from CPU_ALLOC.
  static CpuSet from_mask(const cpu_set_t& mask, std::size_t bytes = sizeof(cpu_set_t));
  // The affinity of a thread; 0 is the caller. Empty if the thread is gone.
  static CpuSet of_thread(pid_t thread = 0);

  // Indexes that the mask cannot hold are left out.
  void to_mask(cpu_set_t& mask, std::size_t bytes = sizeof(cpu_set_t)) const;
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] std::vector<int> indexes() const;

  void insert(int index);
  [[nodiscard]] bool contains(int index) const;
  [[nodiscard]] bool includes(const CpuSet& other) const { return (other - *this).empty(); }
  [[nodiscard]] bool intersects(const CpuSet& other) const;
  [[nodiscard]] bool empty() const { return words_.empty(); }
  [[nodiscard]] int size() const;

  CpuSet& operator|=(const CpuSet& other);
  CpuSet& operator&=(const CpuSet& other);
  CpuSet& operator-=(const CpuSet& other);
  friend CpuSet operator|(CpuSet left, const CpuSet& right) { return left |= right; }
  friend CpuSet operator&(CpuSet left, const CpuSet& right) { return left &= right; }
  friend CpuSet operator-(CpuSet left, const CpuSet& right) { return left -= right; }
  bool operator==(const CpuSet&) const = default;

 private:
  void trim();

  std::vector<std::uint64_t> words_;  // The last is never zero, so equal sets compare equal.
};

}  // namespace rankscope::placement
