// A set of OS indexes, of CPUs or of NUMA nodes, written as a Linux list such as "0-3,8".
#pragma once

#include <hwloc/bitmap.h>
#include <sched.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::placement {

class CpuSet {
 public:
  static constexpr int kMaxIndex = 65535;

  CpuSet() = default;
  CpuSet(const CpuSet& other) { *this |= other; }
  CpuSet& operator=(CpuSet other) {
    std::swap(bits_, other.bits_);
    return *this;
  }
  ~CpuSet() { hwloc_bitmap_free(bits_); }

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
  [[nodiscard]] bool contains(int index) const { return hwloc_bitmap_isset(bits_, index) != 0; }
  [[nodiscard]] bool includes(const CpuSet& other) const { return (other - *this).empty(); }
  [[nodiscard]] bool intersects(const CpuSet& other) const { return !(other & *this).empty(); }
  [[nodiscard]] bool empty() const { return hwloc_bitmap_iszero(bits_) != 0; }
  [[nodiscard]] int size() const { return hwloc_bitmap_weight(bits_); }

  CpuSet& operator|=(const CpuSet& other) { return combine(hwloc_bitmap_or, other); }
  CpuSet& operator&=(const CpuSet& other) { return combine(hwloc_bitmap_and, other); }
  CpuSet& operator-=(const CpuSet& other) { return combine(hwloc_bitmap_andnot, other); }
  friend CpuSet operator|(CpuSet left, const CpuSet& right) { return left |= right; }
  friend CpuSet operator&(CpuSet left, const CpuSet& right) { return left &= right; }
  friend CpuSet operator-(CpuSet left, const CpuSet& right) { return left -= right; }
  bool operator==(const CpuSet& other) const {
    return hwloc_bitmap_isequal(bits_, other.bits_) != 0;
  }

 private:
  CpuSet& combine(decltype(&hwloc_bitmap_or) operation, const CpuSet& other) {
    operation(bits_, bits_, other.bits_);
    return *this;
  }

  hwloc_bitmap_t bits_ = hwloc_bitmap_alloc();
};

}  // namespace rankscope::placement
