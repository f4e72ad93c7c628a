#include "runtime/report/page/slices.hpp"

#include <algorithm>
#include <utility>

namespace rankscope::report::page {
namespace {

constexpr std::size_t kSliceBudget = 800'000;
constexpr std::size_t kNotableBudget = 200'000;
constexpr std::size_t kPartBudget = 32;
constexpr std::size_t kManyRanks = 64;
constexpr std::size_t kMaxLevels = 24;

// Below the innermost open slice if it nests there, and otherwise the first free level.
std::size_t level_for(const std::vector<std::vector<Slice>>& levels, const Slice& slice) {
  const auto is_open = [&](std::size_t level) { return levels[level].back().end > slice.start; };
  std::size_t level = levels.size();
  while (level > 0 && !is_open(level - 1)) --level;
  if (level == 0 || (level < kMaxLevels && levels[level - 1].back().end >= slice.end)) return level;
  level = 0;
  while (level < levels.size() && is_open(level)) ++level;
  return level;
}

// Rank 0, and the ranks to which the first findings lead.
Integers notable_ranks(const analysis::Report& report) {
  Integers ranks{0};
  for (const analysis::Finding& finding : report.findings) {
    if (!finding.ranks.empty() && ranks.size() < 4) ranks.push_back(finding.ranks.front());
  }
  return ranks;
}

}  // namespace

Slices::Slices(Page& page, const Kinds& kinds)
    : page_(page),
      kinds_(kinds),
      most_parts_(page.most(kPartBudget)),
      tracks_(page.profile.tracks.size()) {
  shares_[0].budget = page.most(kSliceBudget);
  shares_[1].budget = page.most(kNotableBudget);
  if (page.profile.ranks.size() < kManyRanks) return;
  const Integers notables = notable_ranks(page.report);
  for (std::int32_t track = 0; track < std::ssize(tracks_); ++track) {
    const std::int32_t rank = page.profile.tracks[track].rank;
    for (const std::int64_t notable : notables) {
      if (rank >= 0 && std::abs(rank - notable) <= 1) tracks_[track].share = 1;
    }
  }
}

void Slices::add(std::int32_t track, bool is_range, Slice slice) {
  std::vector<Level>& levels = tracks_[track].groups[is_range ? 0 : 1];
  const std::size_t level = level_for(levels, slice);
  if (level == kMaxLevels) {
    ++too_deep_;
    return;
  }
  if (level == levels.size()) levels.emplace_back();
  Share& share = shares_[tracks_[track].share];
  append(share, levels[level], std::move(slice));
  while (share.count > share.budget && share.grain < kLatestNs) coarsen(tracks_[track].share);
}

Slice::Part Slices::part_of(const Slice& event) const {
  return {kinds_.without_site(event.kind), event.calls, event.end - event.start};
}

// Past the budget, a run's further kinds share one part that has no name.
void Slices::add_part(Slice& run, Slice::Part part) const {
  auto same = std::ranges::find(run.parts, part.kind, &Slice::Part::kind);
  if (same == run.parts.end() && run.parts.size() >= most_parts_)
    same = std::ranges::find(run.parts, part.kind = kNone, &Slice::Part::kind);
  if (same == run.parts.end()) return run.parts.push_back(part);
  same->calls += part.calls;
  same->busy += part.busy;
}

void Slices::append(Share& share, Level& level, Slice next) const {
  const auto is_short = [&](const Slice& slice) {
    return !slice.parts.empty() || (slice.end - slice.start < share.grain && !slice.unfinished);
  };
  if (level.empty() || !is_short(next) || !is_short(level.back()) ||
      (level.back().start ^ next.start) >= share.grain) {
    share.count += std::max<std::size_t>(next.parts.size(), 1);
    level.push_back(std::move(next));
    return;
  }
  Slice& run = level.back();
  if (run.parts.empty()) run.parts.push_back(part_of(run));
  const std::size_t parts_before = run.parts.size();
  if (next.parts.empty()) add_part(run, part_of(next));
  for (const Slice::Part& part : next.parts) add_part(run, part);
  share.count += run.parts.size() - parts_before;
  run.end = next.end;
  run.calls += next.calls;
  run.bytes = run.peer = -1;
}

void Slices::coarsen(std::size_t index) {
  Share& share = shares_[index];
  share.grain = std::max<std::int64_t>(2 * share.grain, 256);
  share.count = 0;
  for (std::int32_t track = -1; track < std::ssize(tracks_); ++track) {
    if (tracks_[track].share != index) continue;
    for (std::vector<Level>& levels : tracks_[track].groups) {
      for (Level& level : levels) {
        for (Slice& slice : std::exchange(level, {})) append(share, level, std::move(slice));
      }
    }
  }
}

void Slices::write() {
  std::vector<const Slice*> slices;
  std::vector<Slice::Part> parts;
  Integers gaps, row_track, row_is_range, row_length, row_grain;
  for (const std::int32_t track : chosen_tracks(page_.profile, {})) {
    for (const std::size_t group : {0, 1}) {
      for (const Level& level : tracks_[track].groups[group]) {
        row_track.push_back(track + 1);
        row_is_range.push_back(1 - group);
        row_length.push_back(level.size());
        row_grain.push_back(shares_[tracks_[track].share].grain);
        std::int64_t previous_end = 0;
        for (const Slice& slice : level) {
          slices.push_back(&slice);
          parts.insert(parts.end(), slice.parts.begin(), slice.parts.end());
          gaps.push_back(slice.start - std::exchange(previous_end, slice.end));
        }
      }
    }
  }
  page_.put("rows.track", row_track);
  page_.put("rows.isRange", row_is_range);
  page_.put("rows.length", row_length);
  page_.put("rows.grain", row_grain);
  page_.put("slices.gap", gaps);
  page_.put("slices.duration", slices, [](const Slice* s) { return s->end - s->start; });
  page_.put("slices.kind", slices, &Slice::kind);
  // A run has one part or more. An event has none, or -1 if it never ended.
  page_.put("slices.parts", slices,
            [](const Slice* s) { return s->unfinished ? -1 : std::ssize(s->parts); });
  page_.put("parts.kind", parts, &Slice::Part::kind);
  page_.put("parts.calls", parts, &Slice::Part::calls);
  page_.put("parts.busy", parts, &Slice::Part::busy);
  page_.put("slices.calls", slices, &Slice::calls);
  page_.put("slices.bytes", slices, &Slice::bytes);
  page_.put("slices.peer", slices, &Slice::peer);
  page_.put("slices.tooDeep", too_deep_);
}

}  // namespace rankscope::report::page
