// The members of a collective end together, which shows how their hosts' clocks differ.
#include <algorithm>
#include <unordered_map>

#include "runtime/import/traces.hpp"

namespace rankscope::importing {
namespace {

// Kernels of one collective end this far apart on one clock.
constexpr std::int64_t kJitterNs = 100'000;
constexpr std::size_t kFewestAgreeing = 3;

struct Offset {
  std::int64_t ahead_ns, error_ns;
};

// Some kernels are paired wrongly, and in an all-to-all some ranks end early. So the offset is
// taken from the third of the differences that agree best, and a clock is kept if it can be right.
std::optional<Offset> estimate(std::vector<std::int64_t> differences) {
  if (differences.empty()) return std::nullopt;
  std::ranges::sort(differences);
  const std::size_t count =
      std::min(std::max(differences.size() / 3, kFewestAgreeing), differences.size());
  const auto width = [&](std::size_t first) {
    return differences[first + count - 1] - differences[first];
  };
  std::size_t best = 0;
  for (std::size_t first = 1; first + count <= differences.size(); ++first) {
    if (width(first) < width(best)) best = first;
  }
  const std::int64_t middle_ns = differences[best + count / 2];
  const auto near_zero =
      std::ranges::count_if(differences, [](std::int64_t ns) { return std::abs(ns) <= kJitterNs; });
  if (std::abs(middle_ns) <= width(best) + kJitterNs)
    return Offset{0, std::abs(middle_ns) + width(best)};
  if (near_zero >= static_cast<std::int64_t>(count)) return Offset{0, kJitterNs};
  // Fewer than this could agree by chance.
  if (count < kFewestAgreeing) return std::nullopt;
  return Offset{middle_ns, width(best) + kJitterNs};
}

}  // namespace

void align_clocks(std::deque<Trace>& traces) {
  struct Meeting {
    std::int64_t end_ns, error_ns;
  };
  std::unordered_map<std::uint64_t, Meeting> meetings;
  std::map<std::string, Offset> hosts;
  const auto place = [&](Trace& trace, Offset offset) {
    trace.ahead_ns = offset.ahead_ns;
    trace.clock_error_ns = offset.error_ns;
    if (!trace.host.empty()) hosts.try_emplace(trace.host, offset);
    for (const auto& [key, end_ns] : std::exchange(trace.meetings, {}))
      meetings.try_emplace(key,
                           Meeting{end_ns + trace.epoch_ns - offset.ahead_ns, offset.error_ns});
  };
  const auto offset_of = [&](const Trace& trace) -> std::optional<Offset> {
    if (const auto host = hosts.find(trace.host); host != hosts.end()) return host->second;
    std::vector<std::int64_t> differences;
    std::int64_t inherited_ns = 0;
    for (const auto& [key, end_ns] : trace.meetings) {
      const auto known = meetings.find(key);
      if (known == meetings.end()) continue;
      differences.push_back(end_ns + trace.epoch_ns - known->second.end_ns);
      inherited_ns = std::max(inherited_ns, known->second.error_ns);
    }
    std::optional<Offset> offset = estimate(std::move(differences));
    if (offset) offset->error_ns += inherited_ns;
    return offset;
  };

  const auto first =
      std::ranges::find_if(traces, [](const Trace& trace) { return !trace.meetings.empty(); });
  place(first != traces.end() ? *first : traces.front(), {0, 0});
  // A rank may share collectives only with ranks that come after it.
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (Trace& trace : traces) {
      if (trace.clock_error_ns != kNone) continue;
      const std::optional<Offset> offset = offset_of(trace);
      if (offset) place(trace, *offset);
      has_moved = has_moved || offset.has_value();
    }
  }
}

}  // namespace rankscope::importing
