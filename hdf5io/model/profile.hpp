// A profile's small tables, loaded once, with what every reader works out from them. Text is as the
// file has it: whatever prints it makes it printable.
#pragma once

#include <unordered_map>

#include "hdf5io/model/scan.hpp"
#include "hdf5io/vocabulary/categories.hpp"
#include "hdf5io/vocabulary/mpi_calls.hpp"
#include "hdf5io/vocabulary/notes.hpp"
#include "hdf5io/vocabulary/pytorch.hpp"

namespace rankscope::model {

// A value for each row of a table, and a stand-in for row -1.
template <typename Item>
class Rows {
 public:
  using value_type = Item;

  explicit Rows(std::size_t count = 0, const Item& value = {}) : items_(count + 1, value) {}

  void add(Item item) { items_.push_back(std::move(item)); }
  [[nodiscard]] std::size_t size() const { return items_.size() - 1; }
  [[nodiscard]] bool has(std::int32_t row) const { return static_cast<std::size_t>(row) < size(); }
  const Item& operator[](std::int64_t row) const { return items_[row + 1]; }
  Item& operator[](std::int64_t row) { return items_[row + 1]; }
  [[nodiscard]] auto begin() const { return items_.begin() + 1; }
  [[nodiscard]] auto end() const { return items_.end(); }
  auto begin() { return items_.begin() + 1; }
  auto end() { return items_.end(); }

 private:
  std::vector<Item> items_;
};

constexpr std::uint64_t pair_key(std::int32_t first, std::int32_t second) {
  return std::uint64_t{static_cast<std::uint32_t>(first)} << 32 |
         static_cast<std::uint32_t>(second);
}
constexpr std::int32_t first_of(std::uint64_t key) { return static_cast<std::int32_t>(key >> 32); }
constexpr std::int32_t second_of(std::uint64_t key) { return static_cast<std::int32_t>(key); }

struct Interval {
  std::int64_t start_ns = 0, end_ns = 0;
};

struct Name : NameRow {
  Activity activity = Activity::kOther;
  MpiCall mpi;
  NcclRole nccl = "other";
  std::optional<TrainingPhase> training;  // for a range that was inferred

  [[nodiscard]] bool is_gloo() const { return category == Category("gloo"); }
  [[nodiscard]] bool is_counter() const { return metric_kind == "counter"; }
};

struct Gpu : GpuRow {
  std::int32_t number = kNone;  // counted within its node
};

struct Rank : RankRow {
  Interval life;
  std::vector<Interval> windows;  // ascending, disjoint, and within its life
  std::int32_t first_process = kNone, first_thread = kNone;
  bool is_member = true;  // of the profile's `world`
};

struct Track : TrackRow {
  bool is_stream = false;
};

struct Comm : CommRow {
  std::vector<std::int32_t> members;  // ascending
  std::size_t traced_members = 0;
};

struct Event : EventRow {
  std::int64_t end_ns = 0;

  [[nodiscard]] bool unfinished() const { return (flag_bits & schema::kFlagUnfinished) != 0; }
};

struct SourceLine {
  std::int32_t file = kNone, line = 0;
};

using Tree = Rows<TreeRow>;

class Profile {
 public:
  explicit Profile(const Reader& reader);

  const Reader& reader;
  Rows<Name> names;
  Rows<NodeRow> nodes;
  Rows<CpuRow> cpus;
  Rows<Gpu> gpus;
  Rows<Rank> ranks;
  Rows<ProcessRow> processes;
  Rows<Track> tracks;
  Rows<Comm> comms;
  Tree phases, stacks;
  Rows<SourceLine> lines;  // of each row of `stacks`
  std::size_t traced_ranks = 0;
  std::int64_t clock_error_ns = 0;  // between any two nodes
  std::int32_t world = kNone;       // the one that it has been narrowed to
  Interval span;                    // of that world or period, or of the run
  std::size_t member_ranks = 0;
  bool is_narrowed = false;        // Whole-run totals then say nothing of it.
  std::vector<Interval> excerpts;  // of a thinned middle, ascending

  // The same, with the tracks of other worlds given to no rank.
  [[nodiscard]] Profile narrowed_to(std::int32_t world_comm) const;
  // The same, as if nothing else had been kept.
  [[nodiscard]] Profile narrowed_to(Interval period) const;
  [[nodiscard]] bool is_excerpt() const { return is_narrowed && world < 0; }
  // Those columns, within `span`.
  [[nodiscard]] Selection select(std::vector<std::string> columns) const;

  // These give empty text for -1.
  [[nodiscard]] std::string name_text(std::int32_t name) const {
    return name < 0 ? "" : names[name].text;
  }
  [[nodiscard]] std::string host(std::int32_t node) const {
    return node < 0 ? "" : nodes[node].hostname;
  }
  // The names from the root down to `row`. Of a deeper path, only the last `max_steps` are given.
  [[nodiscard]] std::string path(const Tree& tree, std::int32_t row, char separator,
                                 int max_steps = -1) const;
  [[nodiscard]] std::string phase_path(std::int32_t phase) const {
    return path(phases, phase, '/', 12);
  }

  // "solver.c:42" for a row of `stacks`, or less, as far as it is known.
  [[nodiscard]] std::string line_text(std::int32_t frame) const;

  // The phase that a range opens, or -1.
  [[nodiscard]] std::int32_t phase_opened_by(const EventRow& range) const;
  // The rank that has that number within the communicator, or -1.
  [[nodiscard]] std::int32_t member(std::int32_t comm, std::int32_t comm_rank) const;
  // How much of the interval lies in the rank's windows.
  [[nodiscard]] std::int64_t recorded_ns(std::int32_t rank, Interval interval) const;

 private:
  void link_ranks();
  void find_windows();

  std::unordered_map<std::uint64_t, std::int32_t> phase_by_parent_and_name_, rank_in_comm_;
};

}  // namespace rankscope::model
