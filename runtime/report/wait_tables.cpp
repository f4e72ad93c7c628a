#include "hdf5io/vocabulary/waits.hpp"
#include "runtime/report/tables.hpp"

namespace rankscope::report {
namespace {

using analysis::WaitTime;
using analysis::WholeRunWaits;

const char* lateness(const std::string& kind) {
  return kind == to_string(WaitKind::kLateArrival)  ? "last"
         : kind == to_string(WaitKind::kLateSender) ? "late to send"
                                                    : "late to receive";
}

}  // namespace

void WaitTables::whole_run(const WholeRunWaits& waits) {
  std::vector<WholeRunWaits::Cause> notable = waits.causes;
  std::erase_if(notable,
                [&](const auto& wait) { return wait.total_ns < waits.causes[0].total_ns / 1000; });
  table(
      waits.is_lower_bound ? "Waiting over the whole run, at least" : "Waiting over the whole run",
      "rllrrrr", {"rank", "was", "for", "calls", "cost", "longest", "from"}, notable,
      [](const WholeRunWaits::Cause& wait) -> Layout::Row {
        return {wait.rank < 0 ? Cell("others") : cell::rank(wait.rank),
                lateness(wait.kind),
                cell::name(wait.name),
                cell::count(wait.calls),
                cell::duration(wait.total_ns),
                cell::duration(wait.max_ns),
                cell::duration(wait.max_start_ns)};
      });
}

void WaitTables::print() {
  if (report_.whole_run_waits) whole_run(*report_.whole_run_waits);
  std::vector<WaitTime> notable = report_.waits;
  std::erase_if(notable, [&](const WaitTime& wait) {
    return wait.total_ns() < report_.waits[0].total_ns() / 1000;
  });
  table(report_.whole_run_waits ? "Waiting in the time kept, by the rank that caused it"
                                : "Waiting, by the rank that caused it",
        "rlllrrr", {"rank", "was", "for", "in phase", "times", "cost", "indirect"}, notable,
        [](const WaitTime& wait) -> Layout::Row {
          return {cell::rank(wait.rank),
                  lateness(wait.kind),
                  cell::linked(wait.name + (wait.site.empty() ? "" : " at " + wait.site), "name",
                               wait.name),
                  cell::name(wait.phase),
                  cell::number(wait.count, os::format_count(wait.count) + " of " +
                                               os::format_count(wait.rounds)),
                  cell::duration(wait.total_ns()),
                  cell::unless_zero(cell::duration(wait.indirect_ns))};
        });
}

}  // namespace rankscope::report
