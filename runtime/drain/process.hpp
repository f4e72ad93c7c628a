// One recorded process, as its decoders see it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/drain/recording.hpp"
#include "runtime/drain/tick_clock.hpp"
#include "runtime/drain/track.hpp"
#include "runtime/drain/window.hpp"
#include "runtime/spool/lane.hpp"

namespace rankscope::drain {

// Whether an event's time comes out of the self time of its phase's range.
enum class Nesting : std::uint8_t { kInsidePhase, kApart };

// I/O calls and OpenMP regions are too many for the timeline, which gets those that last this long.
constexpr std::int64_t kLongEventNs = 1'000'000;

struct World {
  int rank = kNone;
  int size = 0;
};

// A call of MPI or of I/O that a thread has not returned from.
struct OpenCall {
  std::uint64_t frame = 0, return_address = 0;  // of the recorder's wrapper
  std::uint64_t start_ticks = 0;
  bool operator==(const OpenCall&) const = default;
};

// Where an event counts, in its process's tables.
struct Tally {
  SummaryRow* total = nullptr;
  SummaryRow* phase_total = nullptr;  // out of whose self time it comes
  TrafficRow* traffic = nullptr;
};

// Events that are alike, with all that they need looked up once. Each stands for one call.
struct Series : spool::Series {
  Tally tally;
};

class Process {
 public:
  // While this lives, other ranks are being decoded on other threads.
  class BesideOthers {
   public:
    BesideOthers(Process& process, std::mutex& node_mutex, spool::Lane* lane);
    BesideOthers(const BesideOthers&) = delete;
    BesideOthers& operator=(const BesideOthers&) = delete;
    ~BesideOthers();

   private:
    Process& process_;
    spool::Lane* own_lane_;
  };

  // Adds `row` to the catalog. `window` is shared by the processes of one rank.
  Process(Recording& recording, const TickClock& clock, Window& window, ProcessRow row);

  [[nodiscard]] int index() const { return index_; }  // row of Catalog::processes
  [[nodiscard]] ProcessRow& row() const { return recording().catalog().processes[index_]; }

  // Beside other threads, this takes the node's lock. It is kept for as long as each turn of
  // records asks again, since passing it back and forth would cost more than they do.
  [[nodiscard]] Recording& recording() const {
    wants_node_ = true;
    if (node_lock_.mutex() != nullptr && !node_lock_) node_lock_.lock();
    return recording_;
  }
  // After each turn. References into the node's tables end here.
  void let_others_in() {
    if (!std::exchange(wants_node_, false) && node_lock_) node_lock_.unlock();
  }

  [[nodiscard]] std::int64_t to_ns(std::uint64_t ticks) const {
    return clock_.to_ns(ticks, stretch_);
  }
  [[nodiscard]] std::int64_t length_ns(std::uint64_t ticks) const {
    return clock_.length_ns(ticks);
  }

  // Past the cap on processes, one object and its row stand for many of a rank's, one at a time.
  void make_shared() { is_shared_ = true; }
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  // Frees what only a running process needs. A shared one may then be used again.
  void retire();
  void set_command(std::string command);

  // Made on first use, and never moved. Past the cap on tracks, threads and streams share one.
  Track& thread(std::int64_t thread_id);
  // For a thread that has a ring, and so needs a track to itself until it ends.
  Track& start_thread(std::int64_t thread_id);
  void end_thread(std::int64_t thread_id);
  Track& main_thread() { return thread(row().pid); }
  Track& stream(int gpu, std::int64_t stream_id);
  void set_label(const Track& track, std::string_view label);
  void keep_phase_history(std::int64_t length_ns);

  // Adds an event to the whole-run totals, a send to the traffic too, and spools it if the window
  // keeps it. A kMessageOnly event adds only its bytes to the totals.
  [[gnu::noinline]] void emit(const spool::Event& event, Nesting nesting = Nesting::kInsidePhase);
  // The same, several times faster. A series is good until series_epoch() changes.
  template <spool::Numbering kNumbering = spool::Numbering::kNone>
  [[gnu::always_inline]] inline void emit(const Series& series, const spool::Occurrence& it);
  // Completes a series whose `common` is filled in. One that `repeats` gets room in the lane.
  void begin_series(Series& series, bool repeats = true);
  [[nodiscard]] std::uint64_t series_epoch() const { return series_epoch_; }
  void emit(const spool::Sample& sample);
  // For an event whose totals are in a table of its own.
  void emit_uncounted(const spool::Event& event);
  void add(const IoRow& calls);  // `rank` is filled in, here and below
  void add(const RegionRow& times);

  // The row of Catalog::stacks for a call that returns to that address, or kNone.
  int site(std::uint64_t return_address) {
    const Site& known = sites_[return_address & (sites_.size() - 1)];
    return known.address == return_address ? known.row : find_site(return_address);
  }
  void forget_sites();  // Its code has moved.

  // Counts the time in MPI calls that start from then on.
  struct MpiStopwatch {
    std::int64_t since_ns = std::numeric_limits<std::int64_t>::max(), total_ns = 0;
  };
  MpiStopwatch& mpi_stopwatch() { return mpi_stopwatch_; }

  // Empty unless a reader has the process's rings.
  using CallFinder = std::function<std::optional<OpenCall>(int thread_id)>;
  void set_call_finder(CallFinder finder) { call_finder_ = std::move(finder); }
  [[nodiscard]] std::optional<OpenCall> open_call(int thread_id) const {
    return call_finder_ ? call_finder_(thread_id) : std::nullopt;
  }

  // Sums wrap instead of overflowing, since a scribbled record can hold any number.
  static void add(std::int64_t& sum, std::int64_t value) {
    __builtin_add_overflow(sum, value, &sum);
  }

  // For nesting that is not by phase, such as a driver call inside a runtime call.
  void subtract_self_time(int name, std::int64_t ns) { add(total_of(name).self_ns, -ns); }

  void add_pending(PendingRow pending);  // `rank` is filled in
  void join_comm(int comm, int comm_rank);
  void note(NoteCode code, std::string_view text) const { recording().note(code, text, index_); }

  // Counts events as lost, under a note "N events were lost: WHY".
  void lose(std::int64_t events, NoteCode code, std::string_view why);

  // After events were dropped, what is counted per message or collective no longer lines up with
  // the other ranks' counts.
  void mark_gap() {
    has_gap_ = true;
    ++series_epoch_;
  }
  [[nodiscard]] bool has_gap() const { return has_gap_; }

  void set_world(World world);
  void set_aborted(int exit_code, std::int64_t time_ns);  // it called MPI_Abort

  // Tell the window of everything that may start or stop a capture.
  [[nodiscard]] Window& window() const { return window_; }

  // Known once it has ended through exit().
  [[nodiscard]] const std::optional<wire::Usage>& final_usage() const { return final_usage_; }
  void set_final_usage(const wire::Usage& usage) { final_usage_ = usage; }

  // The main thread's, as the process itself last saw it.
  [[nodiscard]] const cpu_set_t& affinity() const { return affinity_; }
  void set_affinity(const cpu_set_t& affinity) { affinity_ = affinity; }

  // Called when MPI_Init has told the process its rank.
  void on_world(std::function<void()> callback) { on_world_ = std::move(callback); }

  struct Loss {
    std::string why;
    std::int64_t events = 0;
  };
  [[nodiscard]] const std::map<NoteCode, Loss>& losses() const { return losses_; }
  [[nodiscard]] World world() const { return world_; }
  [[nodiscard]] std::int64_t aborted_ns() const { return aborted_ns_; }  // 0 if it did not
  [[nodiscard]] bool has_events() const { return !totals_.empty(); }
  [[nodiscard]] bool has_called(std::string_view name) const;
  [[nodiscard]] bool has_category(Category category) const;
  void forget_history(std::int64_t now_ns, bool has_ended);
  void fold_totals();  // of the names that may no longer have their own

  // Appends this process's totals and traffic to the catalog.
  void publish() const;

 private:
  struct Site {
    std::uint64_t address = 0;
    int row = kNone;
  };

  [[gnu::noinline]] int find_site(std::uint64_t return_address);
  SummaryRow& total_of(int name) {
    if (static_cast<std::size_t>(name) < total_of_name_.size() && total_of_name_[name] >= 0) {
      return *totals_[total_of_name_[name]];
    }
    return add_total(name);
  }
  [[gnu::noinline]] SummaryRow& add_total(int name);
  template <spool::Numbering kNumbering>
  [[gnu::noinline]] void spool_if_kept(const Series& series, const spool::Occurrence& it) {
    if (!window_.keeps(it.start_ns, it.start_ns + it.duration_ns)) return;
    lane_ != nullptr ? lane_->add<kNumbering>(series, it)
                     : recording().sink().append(it.of(series.common));
  }
  Tally tally_of(const spool::Event& event, Nesting nesting);
  [[gnu::always_inline]] static inline void count(const Tally& tally, const spool::Event& common,
                                                  std::int64_t duration_ns, std::int64_t bytes,
                                                  int calls);
  [[gnu::noinline]] void choose_traffic(int dest);
  Track& add_track(const spool::Track& row);
  bool may_add_track();

  Recording& recording_;
  const TickClock& clock_;
  Window& window_;
  spool::Lane* lane_;
  mutable TickClock::Stretch stretch_;
  mutable std::unique_lock<std::mutex> node_lock_;
  mutable bool wants_node_ = false;
  std::uint64_t series_epoch_ = 0, series_made_ = 0;
  int known_phase_ = kNone;  // the last one whose total was looked up
  SummaryRow* known_phase_total_ = nullptr;
  int index_;
  World world_;
  cpu_set_t affinity_{};
  std::function<void()> on_world_;
  std::optional<wire::Usage> final_usage_;
  std::int64_t aborted_ns_ = 0;
  std::int64_t history_ns_ = 0;
  bool has_gap_ = false;
  bool is_shared_ = false;
  std::vector<std::unique_ptr<Track>> tracks_;
  std::unordered_map<std::int64_t, Track*> threads_;
  std::map<std::pair<int, std::int64_t>, Track*> streams_;
  Track* other_threads_ = nullptr;
  std::vector<Track*> idle_tracks_;  // of those that threads use in turn
  std::set<const Track*> tracks_used_in_turn_;
  std::vector<int> total_of_name_;
  std::vector<std::unique_ptr<SummaryRow>> totals_;
  std::unordered_map<int, TrafficRow> traffic_;
  TrafficRow* last_traffic_ = nullptr;
  std::map<NoteCode, Loss> losses_;
  std::map<std::pair<int, int>, IoRow> io_;           // by file and name
  std::map<std::pair<int, int>, RegionRow> regions_;  // by site and thread
  std::vector<Site> sites_{1};                        // a cache
  MpiStopwatch mpi_stopwatch_;
  CallFinder call_finder_;
};

inline void Process::count(const Tally& tally, const spool::Event& common, std::int64_t duration_ns,
                           std::int64_t bytes, int calls) {
  bytes = std::max<std::int64_t>(bytes, 0);
  SummaryRow& sums = *tally.total;
  add(sums.bytes, bytes);
  if ((common.flags & spool::kMessageOnly) == 0) [[likely]] {
    const std::int64_t each_ns = calls > 1 ? duration_ns / calls : duration_ns;
    sums.calls += calls;
    add(sums.total_ns, duration_ns);
    add(sums.self_ns, duration_ns);
    if (each_ns < sums.min_ns) [[unlikely]] {
      sums.min_ns = each_ns;
    }
    if (each_ns > sums.max_ns) [[unlikely]] {
      sums.max_ns = each_ns;
    }
    if (tally.phase_total != nullptr) add(tally.phase_total->self_ns, -duration_ns);
  }
  if (tally.traffic != nullptr) {
    ++tally.traffic->messages;
    add(tally.traffic->bytes, bytes);
  }
}

template <spool::Numbering kNumbering>
inline void Process::emit(const Series& series, const spool::Occurrence& it) {
  count(series.tally, series.common, it.duration_ns, it.bytes, 1);
  if (lane_ == nullptr || !window_.keeps_all()) [[unlikely]] {
    return spool_if_kept<kNumbering>(series, spool::Occurrence(it));
  }
  lane_->add<kNumbering>(series, it);
}

}  // namespace rankscope::drain
