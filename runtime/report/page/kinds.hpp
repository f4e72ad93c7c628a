// The kinds of event in the timeline. A kind is a name with the phase that it opens, or with the
// place from which it was called. Each is counted exactly, however its events are drawn.
#pragma once

#include <unordered_map>

#include "runtime/analysis/folded_phases.hpp"
#include "runtime/report/page/page.hpp"

namespace rankscope::report::page {

class Kinds {
 public:
  explicit Kinds(Page& page) : page_(page), phases_(page.profile) {}

  // Gives the event's kind.
  std::int32_t count(const EventRow& event);
  [[nodiscard]] std::int32_t without_site(std::int32_t kind) const { return kinds_[kind].general; }
  // The number of the text that is its phase's path.
  [[nodiscard]] std::int32_t path(std::int32_t kind) const { return kinds_[kind].path; }
  void write();

 private:
  struct Kind {
    std::int32_t name = 0, path = 0, site = 0, general = 0;
    std::int64_t calls = 0;
  };

  std::int32_t find(std::int32_t name, std::int32_t phase_or_site);

  Page& page_;
  analysis::FoldedPhases phases_;
  std::vector<Kind> kinds_;
  std::unordered_map<std::uint64_t, std::int32_t> numbers_;
};

}  // namespace rankscope::report::page
