#include "runtime/report/page/slices.hpp"

#include <cmath>
#include <utility>

namespace rankscope::report::page {
namespace {

constexpr std::size_t kSliceBudget = 800'000;
constexpr std::size_t kNotableBudget = 200'000;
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

// Per cent of a merged slice that its events fill; -1 for one event, -2 if it never ended.
std::int64_t fill_of(const Slice* slice) {
  if (!slice->merged) return slice->unfinished ? -2 : -1;
  return std::lround(100.0 * slice->busy / std::max<std::int64_t>(slice->end - slice->start, 1));
}

}  // namespace

Slices::Slices(Page& page, const Integers& notable_ranks)
    : page_(page), tracks_(page.profile.tracks.size()) {
  shares_[0].budget = page.most(kSliceBudget);
  shares_[1].budget = page.most(kNotableBudget);
  if (page.profile.ranks.size() < kManyRanks) return;
  for (std::int32_t track = 0; track < std::ssize(tracks_); ++track) {
    const std::int32_t rank = page.profile.tracks[track].rank;
    for (const std::int64_t notable : notable_ranks) {
      if (rank >= 0 && std::abs(rank - notable) <= 1) tracks_[track].share = 1;
    }
  }
}

void Slices::add(std::int32_t track, bool is_range, const Slice& slice) {
  std::vector<Level>& levels = tracks_[track].groups[is_range ? 0 : 1];
  const std::size_t level = level_for(levels, slice);
  if (level == kMaxLevels) {
    ++too_deep_;
    return;
  }
  if (level == levels.size()) levels.emplace_back();
  Share& share = shares_[tracks_[track].share];
  append(share, levels[level], slice);
  while (share.count > share.budget && share.grain < kLatestNs) coarsen(tracks_[track].share);
}

void Slices::append(Share& share, Level& level, const Slice& next) {
  const auto is_short = [&](const Slice& slice) {
    return slice.merged || (slice.end - slice.start < share.grain && !slice.unfinished);
  };
  if (level.empty() || !is_short(next) || !is_short(level.back()) ||
      (level.back().start ^ next.start) >= share.grain) {
    level.push_back(next);
    ++share.count;
    return;
  }
  Slice& run = level.back();
  run.lead += run.name == next.name ? next.lead : -next.lead;
  if (run.lead < 0) run.name = next.name;
  run.lead = std::abs(run.lead);
  run.end = next.end;
  run.busy += next.busy;
  run.calls += next.calls;
  run.bytes = run.peer = -1;
  run.merged = true;
}

void Slices::coarsen(std::size_t index) {
  Share& share = shares_[index];
  share.grain = std::max<std::int64_t>(2 * share.grain, 256);
  share.count = 0;
  for (std::int32_t track = -1; track < std::ssize(tracks_); ++track) {
    if (tracks_[track].share != index) continue;
    for (std::vector<Level>& levels : tracks_[track].groups) {
      for (Level& level : levels) {
        for (const Slice& slice : std::exchange(level, {})) append(share, level, slice);
      }
    }
  }
}

void Slices::write() {
  std::vector<const Slice*> slices;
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
  page_.put("slices.fill", slices, fill_of);
  page_.put("slices.name", slices, [&](const Slice* s) { return page_.name(s->name); });
  page_.put("slices.calls", slices, &Slice::calls);
  page_.put("slices.bytes", slices, &Slice::bytes);
  page_.put("slices.peer", slices, &Slice::peer);
  page_.put("slices.tooDeep", too_deep_);
}

}  // namespace rankscope::report::page
