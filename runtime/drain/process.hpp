// One recorded process, as its decoders see it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/drain/recording.hpp"
#include "runtime/drain/tick_clock.hpp"
#include "runtime/drain/track.hpp"
#include "runtime/drain/window.hpp"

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

class Process {
 public:
  // Adds `row` to the catalog. `window` is shared by the processes of one rank.
  Process(Recording& recording, const TickClock& clock, Window& window, ProcessRow row);

  [[nodiscard]] int index() const { return index_; }  // row of Catalog::processes
  [[nodiscard]] ProcessRow& row() const { return recording_.catalog().processes[index_]; }
  [[nodiscard]] Recording& recording() const { return recording_; }
  [[nodiscard]] std::int64_t to_ns(std::uint64_t ticks) const { return clock_.to_ns(ticks); }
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
  void emit(const spool::Event& event, Nesting nesting = Nesting::kInsidePhase);
  // The same, for the commonest records: most of its tests then fold away.
  [[gnu::always_inline]] inline void emit_inline(const spool::Event& event,
                                                 Nesting nesting = Nesting::kInsidePhase);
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
  void subtract_self_time(int name, std::int64_t ns) { total(name).self_ns -= ns; }

  void add_pending(PendingRow pending);  // `rank` is filled in
  void join_comm(int comm, int comm_rank);
  void note(NoteCode code, std::string_view text) const { recording_.note(code, text, index_); }

  // Counts events as lost, under a note "N events were lost: WHY".
  void lose(std::int64_t events, NoteCode code, std::string_view why);

  // After events were dropped, what is counted per message or collective no longer lines up with
  // the other ranks' counts.
  void mark_gap() { has_gap_ = true; }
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

  int find_site(std::uint64_t return_address);
  SummaryRow& total(int name) {
    if (static_cast<std::size_t>(name) < total_of_name_.size() && total_of_name_[name] >= 0) {
      return totals_[total_of_name_[name]];
    }
    return add_total(name);
  }
  SummaryRow& add_total(int name);
  void choose_traffic(int dest);
  Track& add_track(const spool::Track& row);
  bool may_add_track();

  Recording& recording_;
  const TickClock& clock_;
  Window& window_;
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
  std::vector<SummaryRow> totals_;
  std::unordered_map<int, TrafficRow> traffic_;
  TrafficRow* last_traffic_ = nullptr;
  std::map<NoteCode, Loss> losses_;
  std::map<std::pair<int, int>, IoRow> io_;           // by file and name
  std::map<std::pair<int, int>, RegionRow> regions_;  // by site and thread
  std::vector<Site> sites_{1};                        // a cache
  MpiStopwatch mpi_stopwatch_;
  CallFinder call_finder_;
};

inline void Process::emit_inline(const spool::Event& event, Nesting nesting) {
  const std::int64_t bytes = std::max<std::int64_t>(event.bytes, 0);
  SummaryRow& sums = total(event.name);
  add(sums.bytes, bytes);
  if ((event.flags & spool::kMessageOnly) == 0) {
    const std::int64_t each_ns =
        event.calls > 1 ? event.duration_ns / event.calls : event.duration_ns;
    sums.calls += event.calls;
    add(sums.total_ns, event.duration_ns);
    add(sums.self_ns, event.duration_ns);
    sums.min_ns = std::min(sums.min_ns, each_ns);
    sums.max_ns = std::max(sums.max_ns, each_ns);
    if (event.phase != kNone && nesting == Nesting::kInsidePhase) {
      add(total(recording_.catalog().phases[event.phase].name).self_ns, -event.duration_ns);
    }
  }
  if (event.role == spool::MessageRole::kSend && event.peer >= 0) {
    if (last_traffic_ == nullptr || last_traffic_->dest != event.peer) choose_traffic(event.peer);
    ++last_traffic_->messages;
    add(last_traffic_->bytes, bytes);
  }
  if (window_.keeps(event.start_ns, event.start_ns + event.duration_ns)) {
    recording_.sink().append(event);
  }
}

}  // namespace rankscope::drain
