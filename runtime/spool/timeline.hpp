// A node's events and samples, which a budget may thin. Private to the writer.
//
// The run's start and a few excerpts of its middle each have streams of their own. All else goes
// to the rest, whose oldest segments are deleted. To a reader they are one stream, with some row
// numbers left out.
#pragma once

#include <list>
#include <optional>

#include "runtime/spool/stream.hpp"

namespace rankscope::spool {

// It has every row that overlaps its period, unless a stretch that will outlive it has that row.
struct Stretch {
  Stretch(Folder& folder, std::int64_t number, std::int64_t first_row);

  template <typename Row>
  Stream<Row>& of() {
    if constexpr (std::is_same_v<Row, Event>) {
      return events;
    } else {
      return samples;
    }
  }
  [[nodiscard]] std::int64_t bytes() const { return events.bytes() + samples.bytes(); }

  std::int64_t number;
  Period period{kNever, INT64_MAX};
  int level = 0;  // of an excerpt: the lowest go first
  Stream<Event> events;
  Stream<Sample> samples;
};

class Timeline {
 public:
  explicit Timeline(Folder& folder) : folder_(folder), start_(folder, 0, 0) {}

  // True if it wrote a block.
  template <typename Row>
  bool append(const Row& row) {
    return keeper_of({row.*Layout<Row>::kTime, Layout<Row>::end_ns(row)})
        .template of<Row>()
        .append(row);
  }

  // Where rows go that began after stragglers_end_ns(). Earlier ones need append().
  Stretch& newest();
  [[nodiscard]] std::int64_t stragglers_end_ns() const;
  // What has become of a stretch that was the newest.
  Stretch& numbered(std::int64_t number);
  // The stretch with the highest row numbers.
  Stretch& last() { return rest_ ? *rest_ : start_; }

  void each_stretch(auto visit) {
    visit(start_);
    for (Stretch& excerpt : excerpts_) visit(excerpt);
    if (rest_) visit(*rest_);
  }

  // Gives the level of the excerpt that should begin now, if one should. `offset_ns` is this node's
  // clock less the one that all nodes share, so that they take the same excerpts.
  std::optional<int> excerpt_due(std::int64_t run_start_ns, std::int64_t offset_ns);
  // Every row so far must have been stored.
  void begin_excerpt(int level);

  static std::int64_t start_share(std::int64_t room_bytes) { return room_bytes / 4; }
  void keep_to(std::int64_t room_bytes, bool keeps_start, const std::string& cause);
  // For a copy that has nothing earlier.
  void forget_gap_before(std::int64_t time_ns);
  [[nodiscard]] Gap gap() const;

  [[nodiscard]] std::int64_t bytes() const;
  // The row numbers that are absent on purpose.
  template <typename Row>
  std::int64_t rows_skipped() {
    if (!rest_) return 0;
    std::int64_t rows = rest_->of<Row>().rows_written();
    each_stretch([&](Stretch& stretch) { rows -= stretch.of<Row>().rows_kept(); });
    return rows;
  }

 private:
  Stretch& keeper_of(Period row);
  [[nodiscard]] bool is_taking_excerpt() const;
  [[nodiscard]] std::int64_t excerpt_bytes() const;
  void give_up_excerpts_below(int level);
  void shorten_start();

  Folder& folder_;
  Stretch start_;
  std::list<Stretch> excerpts_;  // oldest first
  std::optional<Stretch> rest_;
  // A range that opened at the start may close much later, and still belongs to the start.
  std::int64_t stragglers_left_ = 1 << 18;
  std::int64_t excerpts_begun_ = 0, asked_ns_ = 0;
  Gap gap_{kNever, kNever};
};

}  // namespace rankscope::spool
