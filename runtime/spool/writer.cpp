#include "runtime/spool/writer.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <deque>
#include <limits>
#include <mutex>
#include <optional>
#include <system_error>
#include <unordered_map>

#include "runtime/spool/archive.hpp"
#include "runtime/spool/lane.hpp"
#include "runtime/spool/stream.hpp"

namespace rankscope::spool {
namespace {

constexpr std::int64_t kMinBallastBytes = 128 << 10;
constexpr std::string_view kBallastFile = "ballast";
// Fewer than this would not hold a few blocks.
constexpr std::int64_t kMinTimelineBytes = 256 << 10;

// Rows that a budget may thin: the run's start in one stream, and the rest in another whose oldest
// segments go. To a reader they are one stream, with some row numbers left out.
template <typename Row>
struct Timeline {
  // A range that opened at the start may close much later, and still belongs to the start.
  static constexpr std::int64_t kMaxStragglers = 1 << 18;

  explicit Timeline(Folder& folder) : start(folder) {}

  bool append(const Row& row) {
    if (!rest) return start.append(row);
    if (row.*Layout<Row>::kTime > start_ends_ns || stragglers_left == 0) return rest->append(row);
    --stragglers_left;
    return start.append(row);
  }

  void flush() {
    start.flush();
    if (rest) rest->flush();
  }

  void end_start(Folder& folder) {
    constexpr std::int64_t kFirstSegment = 1'000'000;
    start.flush();
    start_ends_ns = folder.drained_ns;
    // Each lane may yet store what it holds in the start.
    first_row_of_rest = start.rows_written() + kMaxStragglers +
                        static_cast<std::int64_t>(kMaxLanes * Lane::kMaxHeldRows);
    rest.emplace(folder, kFirstSegment, first_row_of_rest);
  }

  Stream<Row>& newest() { return rest ? *rest : start; }
  [[nodiscard]] std::int64_t bytes() const { return start.bytes() + (rest ? rest->bytes() : 0); }
  [[nodiscard]] std::int64_t rows_skipped() const {
    if (!rest) return 0;
    return first_row_of_rest - start.rows_written() + start.rows_forgotten() +
           rest->rows_forgotten();
  }

  Stream<Row> start;
  std::optional<Stream<Row>> rest;
  std::int64_t start_ends_ns = kNever, first_row_of_rest = 0, stragglers_left = kMaxStragglers;
};

// When its oldest segment ends, unless that is its only one.
std::int64_t next_to_go_ns(const auto& stream) {
  return stream.segments().size() > 1 ? stream.segments().front().latest_ns : INT64_MAX;
}

}  // namespace

struct Writer::State {
  // Rows go to the stream that was the newest when the lane was last empty.
  class EventLane final : public Lane {
   public:
    explicit EventLane(State& state) : state_(state) { flush(); }

   private:
    void store(Block<Event>& block, bool is_last) override {
      const std::scoped_lock lock(state_.mutex);
      const bool has_rows = block.header.rows != 0;
      stream_->store(block);
      if (has_rows) state_.keep_to_budget();
      if (!is_last) return;
      stream_ = &state_.events.newest();
      stragglers_end_ns_ = state_.events.start_ends_ns;
    }

    void add_straggler(const Event& event) override {
      const std::scoped_lock lock(state_.mutex);
      if (state_.events.append(event)) state_.keep_to_budget();
    }

    State& state_;
    Stream<Event>* stream_ = &state_.events.start;
  };

  std::mutex mutex;  // for all the rest, while several lanes are filled
  std::deque<EventLane> lanes;
  Folder folder;
  Timeline<Event> events{folder};
  Stream<Metric> metrics{folder};
  Timeline<Sample> samples{folder};
  Budget budget;
  Gap gap{kNever, kNever};
  std::int64_t catalog_bytes = 0;
  std::int64_t ballast_bytes = 0;

  void each_stream(auto visit) {
    visit(events.start);
    if (events.rest) visit(*events.rest);
    visit(metrics);
    visit(samples.start);
    if (samples.rest) visit(*samples.rest);
  }

  void keep_to_budget() {
    const std::int64_t others = metrics.bytes() + 2 * catalog_bytes + ballast_bytes;
    const std::int64_t room =
        std::max({budget.bytes - others, budget.bytes / 4, kMinTimelineBytes});
    folder.max_segment_bytes = std::min(room / 16, Folder().max_segment_bytes);
    const auto start_bytes = [this] { return events.start.bytes() + samples.start.bytes(); };
    if (budget.keeps_start && !events.rest && start_bytes() > room / 4) {
      events.end_start(folder);
      samples.end_start(folder);
    }
    while (events.bytes() + samples.bytes() > room) {
      if (events.rest && start_bytes() > room / 2) {
        shorten_start();
        continue;
      }
      const std::int64_t end_ns =
          std::min(next_to_go_ns(events.newest()), next_to_go_ns(samples.newest()));
      if (end_ns == INT64_MAX) return;
      gap.events += events.newest().forget_before(end_ns + 1);
      samples.newest().forget_before(end_ns + 1);
      widen_gap(end_ns);
    }
  }

  // The budget has fallen, since others want the disk.
  void shorten_start() {
    const Segment gone = events.start.bytes() > samples.start.bytes()
                             ? events.start.forget_newest()
                             : samples.start.forget_newest();
    events.start_ends_ns = samples.start_ends_ns = std::min(events.start_ends_ns, gone.drained_ns);
    gap.events += gone.events;
    widen_gap(gone.latest_ns);
  }

  void widen_gap(std::int64_t end_ns) {
    gap.start_ns = events.start_ends_ns;
    gap.end_ns = std::max(gap.end_ns, end_ns);
    gap.cause = budget.cause;
  }

  // Sets aside room for a later, larger catalog, or as much of that as there is.
  void keep_ballast() {
    const std::int64_t wanted = std::max(kMinBallastBytes, 4 * catalog_bytes);
    if (2 * ballast_bytes > wanted) return;
    const File ballast = File::create(folder.path / kBallastFile);
    for (ballast_bytes = wanted; ballast_bytes > 0; ballast_bytes /= 2) {
      try {
        return ballast.reserve(ballast_bytes);
      } catch (const std::system_error&) {
        ballast.truncate(0);
      }
    }
  }

  void drop_ballast() {
    os::remove_tree(folder.path / kBallastFile);
    ballast_bytes = 0;
  }

  void replace_catalog(std::string_view bytes) {
    const std::filesystem::path next = folder.path / "catalog.next";
    File::create(next).write(0, bytes);
    std::filesystem::rename(next, folder.path / kCatalogFile);
    catalog_bytes = std::ssize(bytes);
  }
};

Writer::Writer(std::filesystem::path folder) : state_(std::make_unique<State>()) {
  state_->folder.path = std::move(folder);
  state_->keep_ballast();
  state_->lanes.emplace_back(*state_);
}

Writer::~Writer() { state_->drop_ballast(); }

void Writer::append(const Event& event) { state_->lanes.front().add(event); }

void Writer::append(const Metric& metric) {
  const std::scoped_lock lock(state_->mutex);
  state_->metrics.append(metric);
}

void Writer::append(const Sample& sample) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->samples.append(sample)) state_->keep_to_budget();
}

Lane* Writer::lane(std::size_t number) {
  while (state_->lanes.size() <= number) state_->lanes.emplace_back(*state_);
  return &state_->lanes[number];
}

Writer::Held Writer::hold() {
  flush();
  Held held;
  state_->each_stream([&](const auto& stream) {
    for (const Segment& segment : stream.segments()) {
      try {
        held.emplace(segment.path, File::open(segment.path));
      } catch (const std::system_error&) {
        continue;  // The merge counts its rows as missing.
      }
    }
  });
  return held;
}

std::int64_t Writer::go_on_in(const std::filesystem::path& folder, const Held& held,
                              std::int64_t since_ns, std::int64_t bytes) {
  State& state = *state_;
  state.folder.path = folder;
  state.folder.failure.clear();
  state.budget = {.keeps_start = false};
  if (state.events.bytes() > bytes)
    since_ns = std::max(since_ns, state.events.newest().reach_of(held, bytes));
  if (state.gap.end_ns <= since_ns) state.gap = {kNever, kNever};
  state.each_stream([&](auto& stream) { stream.move_to_folder(held, since_ns); });
  return since_ns;
}

void Writer::set_drained(std::int64_t time_ns) { state_->folder.drained_ns = time_ns; }

void Writer::set_budget(Budget budget) {
  state_->budget = std::move(budget);
  state_->keep_to_budget();
}

void Writer::describe_gap(Node& node) const {
  node.gap = state_->gap.end_ns != kNever ? state_->gap : Gap();
  node.rows_skipped = {state_->events.rows_skipped(), state_->metrics.rows_forgotten(),
                       state_->samples.rows_skipped()};
}

void Writer::flush() {
  for (Lane& lane : state_->lanes) lane.flush();
  state_->events.flush();
  state_->metrics.flush();
  state_->samples.flush();
}

void Writer::checkpoint(const Catalog& catalog) {
  flush();
  State& state = *state_;
  const decltype(Checkpoint::rows_written) rows_written = {state.events.newest().rows_written(),
                                                           state.metrics.rows_written(),
                                                           state.samples.newest().rows_written()};
  std::string bytes = std::string(kCatalogMagic) + pack(kVersion);
  append_frame(bytes, pack(rows_written), Content::kRepetitive);
  append_frame(bytes, pack(catalog), Content::kRepetitive);
  try {
    try {
      state.replace_catalog(bytes);
    } catch (const std::system_error&) {
      state.drop_ballast();
      state.replace_catalog(bytes);
    }
    if (!catalog.node.finished) state.keep_ballast();
  } catch (const std::system_error& error) {
    if (state.folder.failure.empty()) state.folder.failure = error.what();
  }
  if (catalog.node.finished) state.drop_ballast();
  // A site's clean-up goes by age, and the start of a long run is old.
  for (const std::string& name : os::list_folder(state.folder.path)) {
    utimensat(AT_FDCWD, (state.folder.path / name).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }
}

void Writer::forget_before(std::int64_t time_ns) {
  state_->events.newest().forget_before(time_ns);
  state_->samples.newest().forget_before(time_ns);
}

std::int64_t Writer::bytes() const {
  return state_->events.bytes() + state_->samples.bytes() + metric_bytes() + state_->catalog_bytes;
}
std::int64_t Writer::metric_bytes() const { return state_->metrics.bytes(); }

const std::string& Writer::failure() const { return state_->folder.failure; }

std::int64_t Writer::lost_events(int track) const {
  const auto found = state_->folder.lost_by_track.find(track);
  return found == state_->folder.lost_by_track.end() ? 0 : found->second;
}

}  // namespace rankscope::spool
