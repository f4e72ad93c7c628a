// A step can launch MPI several times, in turn or at once, and a program can spawn more ranks. Each
// such world numbers its ranks from 0, so only within one can they be compared.
#pragma once

#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

class Worlds {
 public:
  explicit Worlds(const Profile& profile);

  // Their communicators, in the order of their starts. None if no rank is in two worlds.
  [[nodiscard]] const std::vector<std::int32_t>& analysed() const { return analysed_; }
  // Whether the worlds' own findings take the place of this one, of the whole run.
  [[nodiscard]] bool replace(const Finding& loss) const;
  // Whether this finding of one world may only be its waiting for another.
  [[nodiscard]] bool cannot_judge(const Finding& loss) const;
  // Takes a report of each analysed world. Adds its losses to `losses`, and the rest to `report`.
  void combine(std::vector<Report> parts, Report& report, std::vector<Finding>& losses) const;

 private:
  std::vector<World> worlds_;
  std::vector<std::int32_t> analysed_;
  std::vector<std::size_t> places_;  // of those, in `worlds_`
  bool are_connected_ = false, has_gpus_outside_ = false;
};

}  // namespace rankscope::analysis
