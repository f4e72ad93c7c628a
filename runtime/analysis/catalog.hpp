// A profile's small tables, in the form that the analyses look things up in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

enum class Category : std::uint8_t { kOther, kMpi, kRange, kNccl, kCuda, kKernel, kCopy };

// What an MPI call means for waiting.
enum class Role : std::uint8_t { kOther, kInit, kFinalize, kAbort, kRequest, kWait, kPoll, kProbe };

struct Name {
  std::string text, category, domain;
  Category kind = Category::kOther;
  Role role = Role::kOther;
};

struct Track {
  std::int32_t rank = -1, process = -1, gpu = -1;
  bool is_stream = false;
};

struct Interval {
  std::int64_t start_ns = 0, end_ns = 0;
};

struct Rank {
  std::int32_t node = -1;
  bool traced = true;
  Interval life;
  std::vector<Interval> windows;  // ascending and disjoint
};

struct Comm {
  std::string label;
  std::vector<std::int32_t> members;  // ascending
  std::size_t traced_members = 0;
};

// A row of /timeline whose rank, track and name are valid.
struct Event {
  std::int64_t start_ns, end_ns, bytes, correlation;
  std::int32_t rank, track, name, phase, comm, sequence, calls;
  bool unfinished;
};

constexpr std::uint64_t pair_key(std::int32_t first, std::int32_t second) {
  return std::uint64_t{static_cast<std::uint32_t>(first)} << 32 |
         static_cast<std::uint32_t>(second);
}
constexpr std::int32_t first_of(std::uint64_t key) { return static_cast<std::int32_t>(key >> 32); }
constexpr std::int32_t second_of(std::uint64_t key) { return static_cast<std::int32_t>(key); }

// For sizes, which in a damaged file can be any number. Neither may be negative.
constexpr std::int64_t saturating_sum(std::int64_t sum, std::int64_t more) {
  return sum + std::min(more, std::numeric_limits<std::int64_t>::max() - sum);
}

class Catalog {
 public:
  explicit Catalog(const Reader& reader);

  std::vector<Name> names;
  std::vector<Track> tracks;
  std::vector<Rank> ranks;
  std::vector<Comm> comms;
  std::vector<std::string> hosts, gpu_labels;
  std::vector<std::int32_t> phase_names, phase_parents;
  std::size_t traced_ranks = 0;
  std::int64_t clock_error_ns = 0;  // between any two nodes

  // These give empty text for -1.
  [[nodiscard]] std::string name_text(std::int32_t name) const;
  [[nodiscard]] std::string phase_path(std::int32_t phase) const;
  [[nodiscard]] std::string host(std::int32_t node) const;

  // The phase that a range opens, or -1.
  [[nodiscard]] std::int32_t phase_opened_by(const Event& range) const;
  // How much of the interval lies in the rank's windows.
  [[nodiscard]] std::int64_t recorded_ns(std::int32_t rank, Interval interval) const;
  [[nodiscard]] bool is_rank(std::int32_t rank) const {
    return rank >= 0 && static_cast<std::size_t>(rank) < ranks.size();
  }

 private:
  void read_names(const Reader& reader);
  void read_machines(const Reader& reader);
  void read_ranks(const Reader& reader);
  void read_comms(const Reader& reader);

  std::unordered_map<std::uint64_t, std::int32_t> phase_by_parent_and_name_;
};

// Takes each rank's value once.
class SpreadBuilder {
 public:
  void add(std::int32_t rank, std::int64_t ns);
  [[nodiscard]] Spread over(std::size_t ranks) const;

 private:
  Spread spread_;
  double sum_ns_ = 0;
  std::size_t added_ = 0;
};

// Lists that can grow with the run are cut to this many rows.
constexpr std::size_t kMaxRows = 10'000;

// The indexes of the largest positive weights, largest first, and in order among equals.
std::vector<std::size_t> largest(const std::vector<std::int64_t>& weights,
                                 std::size_t most = kMaxRows);

// The indexes of the items with the largest positive weights.
template <typename Item, typename Weigh>
std::vector<std::size_t> largest_by(const std::vector<Item>& items, Weigh weigh,
                                    std::size_t most = kMaxRows) {
  std::vector<std::int64_t> weights(items.size());
  std::transform(items.begin(), items.end(), weights.begin(), weigh);
  return largest(weights, most);
}

// Leaves only those items, largest first.
template <typename Item, typename Weigh>
void keep_largest(std::vector<Item>& items, Weigh weigh, std::size_t most = kMaxRows) {
  std::vector<Item> kept;
  for (const std::size_t index : largest_by(items, weigh, most)) {
    kept.push_back(std::move(items[index]));
  }
  items = std::move(kept);
}

}  // namespace rankscope::analysis
