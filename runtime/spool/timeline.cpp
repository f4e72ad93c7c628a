#include "runtime/spool/timeline.hpp"

#include <bit>

namespace rankscope::spool {
namespace {

// Each stretch numbers its segments and rows from a place of its own, so that they ascend.
constexpr std::int64_t kSegmentsPerStretch = 1'000'000, kRestNumber = 1000;
constexpr std::int64_t kStartRows = std::int64_t{1} << 40, kExcerptRows = std::int64_t{1} << 37;

constexpr std::int64_t kMostExcerpts = 8;
constexpr int kEveryLevel = 65;

constexpr std::int64_t first_row_of(std::int64_t number) {
  return kStartRows + number * kExcerptRows;
}

// When its oldest segment ends, unless that is its only one.
std::int64_t next_to_go_ns(const auto& stream) {
  return stream.segments().size() > 1 ? stream.segments().front().latest_ns : INT64_MAX;
}

}  // namespace

Stretch::Stretch(Folder& folder, std::int64_t number, std::int64_t first_row)
    : number(number),
      events(folder, number * kSegmentsPerStretch, first_row),
      samples(folder, number * kSegmentsPerStretch, first_row) {}

bool Timeline::is_taking_excerpt() const {
  return !excerpts_.empty() && excerpts_.back().period.end_ns == INT64_MAX;
}

Stretch& Timeline::newest() { return is_taking_excerpt() ? excerpts_.back() : last(); }

std::int64_t Timeline::stragglers_end_ns() const {
  std::int64_t end_ns = rest_ ? start_.period.end_ns : kNever;
  for (const Stretch& excerpt : excerpts_) {
    if (excerpt.period.end_ns != INT64_MAX) end_ns = std::max(end_ns, excerpt.period.end_ns);
  }
  return end_ns;
}

Stretch& Timeline::numbered(std::int64_t number) {
  if (number == start_.number) return start_;
  const auto excerpt = std::ranges::find(excerpts_, number, &Stretch::number);
  return excerpt == excerpts_.end() ? last() : *excerpt;
}

Stretch& Timeline::keeper_of(Period row) {
  if (!rest_) return start_;
  if (row.start_ns <= start_.period.end_ns && stragglers_left_ > 0) {
    --stragglers_left_;
    return start_;
  }
  Stretch* keeper = nullptr;
  for (Stretch& excerpt : excerpts_) {
    const bool overlaps =
        row.start_ns <= excerpt.period.end_ns && row.end_ns >= excerpt.period.start_ns;
    if (overlaps && (keeper == nullptr || excerpt.level > keeper->level)) keeper = &excerpt;
  }
  return keeper != nullptr ? *keeper : *rest_;
}

// Excerpts begin at the multiples of a power of two, which doubles with the run's age. Every other
// one then goes, so they stay evenly spread, and nodes agree on them without a word.
std::optional<int> Timeline::excerpt_due(std::int64_t run_start_ns, std::int64_t offset_ns) {
  const std::int64_t now_ns = folder_.drained_ns;
  const auto spacing =
      static_cast<std::uint64_t>(std::max<std::int64_t>(now_ns - run_start_ns, 0) / kMostExcerpts);
  const auto level = static_cast<int>(std::bit_width(spacing));
  give_up_excerpts_below(level);
  const std::int64_t due_ns = (now_ns - offset_ns) >> level << level;
  const bool is_new = due_ns > std::exchange(asked_ns_, now_ns) - offset_ns;
  if (!is_new || !rest_ || excerpts_begun_ + 1 == kRestNumber) return std::nullopt;
  return std::countr_zero(static_cast<std::uint64_t>(due_ns));
}

void Timeline::begin_excerpt(int level) {
  std::int64_t latest_ns = folder_.drained_ns;
  each_stretch([&](Stretch& stretch) {
    stretch.events.end_segment();
    stretch.samples.end_segment();
    latest_ns = std::max({latest_ns, stretch.events.latest_ns(), stretch.samples.latest_ns()});
  });
  if (is_taking_excerpt()) excerpts_.back().period.end_ns = latest_ns;
  ++excerpts_begun_;
  Stretch& excerpt =
      excerpts_.emplace_back(folder_, excerpts_begun_, first_row_of(excerpts_begun_));
  excerpt.period.start_ns = latest_ns + 1;
  excerpt.level = level;
}

// Their rows join the rest, since they may still be a part of the run's end.
void Timeline::give_up_excerpts_below(int level) {
  for (auto excerpt = excerpts_.begin(); excerpt != excerpts_.end();) {
    if (excerpt->level >= level) {
      ++excerpt;
      continue;
    }
    last().events.adopt(excerpt->events);
    last().samples.adopt(excerpt->samples);
    excerpt = excerpts_.erase(excerpt);
  }
}

void Timeline::keep_to(std::int64_t room_bytes, bool keeps_start, const std::string& cause) {
  if (keeps_start && !rest_ && start_.bytes() > start_share(room_bytes)) {
    start_.events.flush();
    start_.samples.flush();
    start_.period.end_ns = folder_.drained_ns;
    rest_.emplace(folder_, kRestNumber, first_row_of(kRestNumber));
  }
  if (is_taking_excerpt() && excerpts_.back().bytes() > room_bytes / 4 / kMostExcerpts &&
      folder_.drained_ns > excerpts_.back().period.start_ns) {
    excerpts_.back().period.end_ns = folder_.drained_ns;
  }
  while (excerpt_bytes() > room_bytes / 3)
    give_up_excerpts_below(std::ranges::min_element(excerpts_, {}, &Stretch::level)->level + 1);

  while (bytes() > room_bytes) {
    if (rest_ && start_.bytes() > room_bytes / 2) {
      shorten_start();
    } else {
      const std::int64_t end_ns =
          std::min(next_to_go_ns(last().events), next_to_go_ns(last().samples));
      if (end_ns == INT64_MAX) return;
      gap_.events += last().events.forget_before(end_ns + 1);
      last().samples.forget_before(end_ns + 1);
      gap_.end_ns = std::max(gap_.end_ns, end_ns);
    }
    gap_.start_ns = rest_ ? start_.period.end_ns : kNever;
    gap_.cause = cause;
  }
}

// The budget has fallen, since others want the disk.
void Timeline::shorten_start() {
  const Segment gone = start_.events.bytes() > start_.samples.bytes()
                           ? start_.events.forget_newest()
                           : start_.samples.forget_newest();
  start_.period.end_ns = std::min(start_.period.end_ns, gone.earliest_ns - 1);
  gap_.events += gone.events;
  gap_.end_ns = std::max(gap_.end_ns, gone.latest_ns);
  // It may have held long events that reach into them.
  give_up_excerpts_below(kEveryLevel);
}

void Timeline::forget_gap_before(std::int64_t time_ns) {
  if (gap_.end_ns <= time_ns) gap_ = {kNever, kNever};
}

Gap Timeline::gap() const {
  if (gap_.end_ns == kNever) return {};
  Gap gap = gap_;
  for (const Stretch& excerpt : excerpts_) {
    if (excerpt.period.start_ns < std::min(excerpt.period.end_ns, gap.end_ns))
      gap.excerpts.push_back(
          {excerpt.period.start_ns, std::min(excerpt.period.end_ns, gap.end_ns)});
  }
  return gap;
}

std::int64_t Timeline::excerpt_bytes() const {
  std::int64_t sum = 0;
  for (const Stretch& excerpt : excerpts_) sum += excerpt.bytes();
  return sum;
}

std::int64_t Timeline::bytes() const {
  return start_.bytes() + excerpt_bytes() + (rest_ ? rest_->bytes() : 0);
}

}  // namespace rankscope::spool
