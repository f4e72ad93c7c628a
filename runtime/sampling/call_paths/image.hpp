// The program that a live process runs, as /proc shows it.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/sampling/call_paths/modules.hpp"
#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {

class Image {
 public:
  Image(int pid, Modules& modules);

  // False once the process has ended. What was known of it then stays.
  bool update();
  // Reads the map again, unless that would take over a `one_in`th of the time. True if it did.
  bool remap(int one_in = 500);
  void mark_stale() { is_stale_ = true; }

  [[nodiscard]] int pid() const { return pid_; }
  AddressSpace& space() { return space_; }
  [[nodiscard]] std::size_t thread_count() const { return thread_count_; }
  // Each changes when the map has been read; the second only if that was of another program.
  [[nodiscard]] int mappings() const { return mappings_; }
  [[nodiscard]] int programs() const { return programs_; }

 private:
  int pid_;
  Modules& modules_;
  KernelFile stat_;
  AddressSpace space_;
  std::array<std::int64_t, 3> layout_{};  // where its code and its stack are
  std::size_t thread_count_ = 0;
  int mappings_ = 0, programs_ = 0;
  bool is_stale_ = false;
  std::int64_t mapped_ns_ = 0, mapping_cost_ns_ = 0;
};

}  // namespace rankscope::sampling
