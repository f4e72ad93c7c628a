// The model of the run, from which waits, the critical path and savings all come.
//
// One sweep over the timeline keeps a Moment for each thread and stream. Work moves it on. A call
// or kernel ends when all that it depends on has happened, plus the time that it really took after
// that. Only the moments that something may still depend on are kept.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/gpu_waits.hpp"
#include "runtime/analysis/replay/feed.hpp"
#include "runtime/analysis/replay/meetings.hpp"
#include "runtime/analysis/replay/steps.hpp"

namespace rankscope::analysis {

// The agent sees a process end up to this long after it did.
constexpr std::int64_t kEndIsSeenWithinNs = 400'000'000;

// What a replay needs to know before it starts.
struct Setting {
  const Profile& profile;
  FoldedPhases phases;
  Rows<Role> roles;
};

class Replay {
 public:
  // Others that want the rows as they are read.
  struct Listener {
    std::function<void(const Event&)> event;
    std::function<void(const MessageRow&)> message;
  };
  // How a rank's main thread stood at its end.
  struct Standing {
    std::int64_t progress_ns = kNever;       // when it last began something other than a poll
    std::int64_t polling_since_ns = kNever;  // if it has done nothing else since
    std::int32_t poll = kNone;               // the name of that call
    // The two longest of its MPI calls, and of the times from one progress to the next. The second
    // tells the run's rhythm, since the first may be a single setup.
    std::array<std::int64_t, 2> longest_calls_ns{}, longest_steps_ns{};
    std::int64_t polling_ns = 0;  // over the run: the time between idle polls

    static void keep_longest(std::array<std::int64_t, 2>& two, std::int64_t length_ns) {
      two = {std::max(two[0], length_ns), std::max(two[1], std::min(two[0], length_ns))};
    }
  };

  // Scenario i is replayed in lane i + 1. With scenarios, MPI's waits are not accounted for.
  Replay(const Setting& setting, PathBuilder paths, std::span<const Scenario> scenarios = {},
         std::span<StepWatch* const> watches = {});

  void run(const Progress& progress, const Listener& listener = {});

  [[nodiscard]] const Waits& waits() const { return waits_; }
  [[nodiscard]] const GpuWaits& gpu_waits() const { return gpu_waits_; }
  [[nodiscard]] const std::vector<Pieces::Total>& pieces() const { return pieces_.totals(); }
  // The end of the last rank to end.
  [[nodiscard]] const Moment& end() const { return end_; }
  [[nodiscard]] const Standing& standing(std::int32_t rank) const { return ranks_[rank].standing; }

 private:
  using Steps = std::array<std::int32_t, kLanes>;  // by watch
  enum class CudaCall : std::uint8_t { kOther, kLaunch, kSynchronize, kCopyAndWait };

  // A range or call that waits for nothing.
  struct Open {
    std::int64_t end_ns;
    std::int32_t piece;
  };
  // A call or GPU work whose end is worked out once everything before that end has been seen.
  struct Call {
    std::int64_t start_ns = kNever, end_ns = kNever;
    std::int32_t name = kNone, phase = kNone, piece = 0, peer = kNone, calls = 0, site = kNone;
    bool is_open = false;
    std::vector<Ticket> tickets;
  };
  struct Offer {
    Moment moment{kNever};
    Waits::Release release;
  };
  struct Letter : Offer {
    std::int64_t post_ns, recv_ns;
  };
  // Polls that follow each other.
  struct Streak {
    Moment start{kNever};
    std::int64_t inside_ns = 0, calls = 0, last_start_ns = kNever, last_end_ns = kNever;
  };
  struct Track {
    bool has_started = false, is_finishing = false, has_sent = false;
    std::int32_t rank = kNone, process = kNone, idle_piece = 0;
    Moment now;              // within a call, its start
    std::vector<Open> open;  // the first to end is last
    Call call;
    std::int64_t last_start_ns = kNever, last_end_ns = kNever;  // of its events
    // Threads only.
    std::vector<Letter> inbox;     // a heap, with the first to be received on top
    std::vector<Ticket> requests;  // for non-blocking collectives, oldest first
    Offer receiver;                // the latest receive that one of its sends may wait for
    Streak streak;
    std::int64_t range_start_ns = kNever, range_end_ns = kNever;  // the latest
    std::int64_t born_ns = kNever;
    std::int64_t woke_ns = kNever;  // when a helper took its moment from the main thread
    // Streams only.
    Moment done{kNever};  // the end of the work before `call`
    Steps steps{};
  };
  struct Launch {
    Moment moment{kNever};
    Steps steps{};
    std::int64_t correlation = kNone;
  };
  struct Process {
    std::int32_t main = kNone;
    std::int32_t helper = kNone;    // the last that the main thread may be waiting for
    std::int32_t launcher = kNone;  // the last thread to launch GPU work
    std::vector<std::int32_t> threads, streams;
    std::vector<std::int32_t> syncing;  // threads in a CUDA call that may wait
    Launch graph;                       // the last launch, which may have more work to come
    bool has_ended = false, takes_part = false;
  };
  struct RankState {
    Standing standing;
    std::int64_t waited_until_ns = kNever, asleep_ns = 0;
    bool has_gaps = false;
  };
  struct Post {
    std::int64_t post_ns, last_met_ns;
    std::int32_t send_track, recv_track;
    bool operator>(const Post& other) const { return post_ns > other.post_ns; }
  };
  // What a call has to wait for.
  struct Dependences {
    Offer needed;  // all of them joined, with the latest one's release
    Offer likely;  // the latest that it may have waited for
    Meeting::Member *needed_member = nullptr, *likely_member = nullptr;
    const Meeting* whole_meeting = nullptr;

    void need(const Moment& moment, const Waits::Release& release = {},
              Meeting::Member* member = nullptr);
    void suspect(const Moment& moment, const Waits::Release& release = {},
                 Meeting::Member* member = nullptr);
    // Needs the likely one if it explains most of the time that the others leave.
    void decide(std::int64_t start_ns, std::int64_t end_ns);
  };

  // replay.cpp: the sweep, program order, threads and processes
  void sweep(const Progress& progress);
  Event& event_ahead(std::size_t number) { return ahead_[number & (ahead_.size() - 1)]; }
  void take(const Event& event);
  void play(const Event& event);
  void play_on_thread(Track& thread, const Event& event);
  void start(Track& track, std::int64_t time_ns);
  void hand_over(Track& thread, const Event& event);
  void open(Track& thread, const Event& event, std::int32_t piece);
  void begin_call(Track& track, const Event& event, Piece::Use use);
  void finish_call(Track& track);
  void finish_if_ended(Track& track, std::int64_t time_ns);
  void resume(Track& track, const Dependences& dependences, const Moment& from);
  void advance(Track& thread, std::int64_t time_ns, std::int32_t idle_piece);
  void spend(Track& track, std::int32_t piece, std::int64_t until_ns);
  void bridge(Moment& moment, std::int32_t rank, std::int64_t until_ns);
  Moment moment_of(Track& track, std::int64_t time_ns);
  void arrive(Track& track);
  void depend_on(const Ticket& ticket, const Call& call, Dependences& dependences);
  void note_progress(const Track& thread, std::int64_t time_ns);
  void end_processes_before(std::int64_t time_ns);
  void end_process(std::int32_t row);

  // mpi_calls.cpp
  void begin_mpi_call(Track& thread, const Event& event);
  void finish_mpi_call(Track& thread);
  void deliver_before(std::int64_t time_ns);
  void add_message(const MessageRow& message);
  void add_post(const Post& post);
  bool depend_on_messages(Track& thread, Dependences& dependences) const;
  void depend_on_requests(Track& thread, Dependences& dependences);
  bool is_idle(const Streak& streak, std::int32_t rank, std::int64_t until_ns) const;
  void charge(Track& thread, const Dependences& dependences, std::int64_t from_ns,
              std::int64_t most_ns);

  // gpu_work.cpp
  static CudaCall classify(const Name& name);
  void begin_cuda_call(Track& thread, const Event& event);
  void note_launch(Track& thread, const Event& event);
  void finish_cuda_call(Track& thread);
  void begin_gpu_work(Track& stream, const Event& event);
  const Moment* last_done(Track& stream, std::int64_t by_ns);

  [[nodiscard]] std::int32_t row_of(const Track& track) const {
    return static_cast<std::int32_t>(&track - tracks_.data());
  }
  [[nodiscard]] bool is_main(const Track& thread) const {
    return processes_[thread.process].main == row_of(thread);
  }

  const Setting& setting_;
  const Profile& profile_;
  std::span<const Scenario> scenarios_;
  std::span<StepWatch* const> watches_;
  const Listener* listener_ = nullptr;
  Pieces pieces_;
  Waits waits_;
  Meetings meetings_;
  GpuWaits gpu_waits_;
  Feed<MessageRow>* messages_ = nullptr;

  std::vector<Track> tracks_;
  Rows<Process> processes_;
  std::vector<RankState> ranks_;
  std::vector<CudaCall> cuda_calls_;  // by name
  bool has_streams_ = false;

  std::int64_t lead_ns_ = 0;     // how far ahead of the replay meetings are entered
  std::vector<Event> ahead_{4};  // a ring, whose size is a power of two
  std::size_t taken_ = 0, played_ = 0;
  std::int64_t now_ns_ = kNever;
  int depth_ = 0;
  std::size_t letters_ = 0;
  std::priority_queue<Post, std::vector<Post>, std::greater<>> posts_;
  std::unordered_map<std::int64_t, Launch> launches_;  // by correlation
  std::vector<std::int32_t> by_end_;                   // processes, the first to end last
  Moment end_{kNever};
  Moment bystanders_end_{kNever};  // of processes with neither MPI nor a GPU
};

}  // namespace rankscope::analysis
