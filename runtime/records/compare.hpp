// One run against the median of earlier ones.
#pragma once

#include <string>
#include <vector>

#include "runtime/records/record.hpp"

namespace rankscope::records {

// One quantity: the base runs' median and extremes, and the new run's value.
struct Change {
  Record::Key key;
  double base = 0, base_min = 0, base_max = 0, now = 0;

  [[nodiscard]] double difference() const { return now - base; }
  [[nodiscard]] bool worse_by(double threshold) const { return difference() > base * threshold; }
};

// A part of the critical path whose length changed. Its key is the category, phase and name.
struct Cause : Change {
  analysis::Ranks ranks;  // in the run where it is longer
};

struct Difference {
  std::string what, base, now;
};

struct Comparison {
  std::vector<std::string> base_labels;
  std::string new_label;
  double threshold = 0;  // a share
  Change wall;
  std::vector<Cause> causes;            // largest change first
  std::vector<Difference> differences;  // in setup, placement and versions
  std::vector<Change> gates;            // the chosen names, by total time
  std::vector<Change> efficiencies;
  std::vector<Change> names;  // by self time, largest change first
  std::vector<std::string> warnings;

  [[nodiscard]] bool regressed() const;
};

// Throws if a run is failed or partial, or if a chosen name ("TEXT" or "TEXT@DOMAIN") is not in
// both.
Comparison compare(const std::vector<Record>& base, const Record& now, double threshold,
                   const std::vector<std::string>& chosen_names);

std::string to_text(const Comparison& comparison, std::size_t top);
std::string to_json(const Comparison& comparison, std::size_t top);

}  // namespace rankscope::records
