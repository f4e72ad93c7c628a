// Phases with step numbers taken out of their names: "step 7/forces" counts as "step #/forces".
#pragma once

#include <string>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

class FoldedPhases {
 public:
  explicit FoldedPhases(const Profile& profile);

  // The phase that stands for all that fold to the same. The rest take only such phases.
  [[nodiscard]] std::int32_t fold(std::int32_t phase) const { return folded_[phase]; }
  [[nodiscard]] std::int32_t parent(std::int32_t phase) const {
    return fold(profile_.phases[phase].parent);
  }
  [[nodiscard]] std::string label(std::int32_t phase) const;
  [[nodiscard]] std::string path(std::int32_t phase) const;

 private:
  const Profile& profile_;
  Rows<std::int32_t> first_alike_;  // by name: the first of its numbered names, or none
  Rows<std::int32_t> folded_;
};

}  // namespace rankscope::analysis
