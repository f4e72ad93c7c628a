// What the sampled call paths say: hot functions, and what some ranks do that the others do not.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/replay/replay.hpp"

namespace rankscope::analysis {

class Samples {
 public:
  // Mean CPU time in a function and its callees.
  struct Excess {
    std::string function, caller;
    std::int64_t own_ns = 0, others_ns = 0;
  };

  explicit Samples(const Profile& profile);

  [[nodiscard]] const std::optional<HotFunctions>& hot_functions() const { return hot_; }
  // Reads the samples of those ranks again, since a total per rank and path would not be bounded.
  [[nodiscard]] Excess largest_excess(const std::vector<std::int32_t>& ranks) const;

 private:
  // From the time in each path, the time in each function and its callees.
  [[nodiscard]] std::vector<std::int64_t> with_callees(
      const std::vector<std::int64_t>& stack_ns) const;
  // For each function, its caller on the path with the most time in it.
  [[nodiscard]] std::vector<std::int32_t> chief_callers(
      const std::vector<std::int64_t>& stack_ns) const;

  const Profile& profile_;
  const Tree& stacks_;
  std::vector<std::int64_t> stack_ns_;
  std::size_t sampled_ranks_ = 0;
  std::optional<HotFunctions> hot_;
};

// For each pair_key(rank, folded phase), the function with the most samples there, or nothing.
std::vector<std::string> hottest_outside_mpi(const Setting& setting,
                                             const std::vector<std::uint64_t>& places);

}  // namespace rankscope::analysis
