#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "hdf5io/write/batch.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::merge {

// The notes of all nodes and of the merge. What many ranks say alike becomes one row.
class Notes {
 public:
  void add(const NoteRow& note, int node = kNone);

  void add_to(write::BatchSet& rows) const;
  // One for each code of error or warning, the gravest first, and no more than a few.
  [[nodiscard]] std::vector<std::string> lines() const;

 private:
  struct Text {
    std::string text;
    std::set<std::pair<int, int>> places;  // rank and node

    [[nodiscard]] std::string with_places() const;
  };
  struct Kind {
    std::vector<Text> texts;
    std::int64_t left_out = 0;
  };

  std::map<std::pair<Severity, std::string>, Kind> kinds_;  // by severity and code
};

}  // namespace rankscope::merge
