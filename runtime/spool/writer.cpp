#include "runtime/spool/writer.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <deque>
#include <mutex>
#include <system_error>

#include "runtime/spool/archive.hpp"
#include "runtime/spool/lane.hpp"
#include "runtime/spool/timeline.hpp"

namespace rankscope::spool {
namespace {

constexpr std::int64_t kMinBallastBytes = 128 << 10;
constexpr std::string_view kBallastFile = "ballast";
// Fewer than this would not hold a few blocks.
constexpr std::int64_t kMinTimelineBytes = 256 << 10;

}  // namespace

struct Writer::State {
  // Rows go to the stretch that was the newest when the lane was last empty.
  class EventLane final : public Lane {
   public:
    explicit EventLane(State& state) : state_(state) { flush(); }

   private:
    void store(Block<Event>& block, bool is_last) override {
      const std::scoped_lock lock(state_.mutex);
      const bool has_rows = block.header.rows != 0;
      state_.timeline.numbered(stretch_).events.store(block);
      if (has_rows) state_.keep_to_budget();
      if (!is_last) return;
      stretch_ = state_.timeline.newest().number;
      stragglers_end_ns_ = state_.timeline.stragglers_end_ns();
    }

    void add_straggler(const Event& event) override {
      const std::scoped_lock lock(state_.mutex);
      if (state_.timeline.append(event)) state_.keep_to_budget();
    }

    State& state_;
    std::int64_t stretch_ = 0;
  };

  std::mutex mutex;  // for all the rest, while several lanes are filled
  std::deque<EventLane> lanes;
  Folder folder;
  Timeline timeline{folder};
  Stream<Metric> metrics{folder};
  Budget budget;
  std::int64_t catalog_bytes = 0;
  std::int64_t ballast_bytes = 0;

  void each_stream(auto visit) {
    timeline.each_stretch([&](Stretch& stretch) {
      visit(stretch.events);
      visit(stretch.samples);
    });
    visit(metrics);
  }

  [[nodiscard]] std::int64_t timeline_room() const {
    const std::int64_t others = metrics.bytes() + 2 * catalog_bytes + ballast_bytes;
    return std::max({budget.bytes - others, budget.bytes / 4, kMinTimelineBytes});
  }

  void keep_to_budget() {
    const std::int64_t room = timeline_room();
    folder.max_segment_bytes = std::min(room / 16, Folder().max_segment_bytes);
    timeline.keep_to(room, budget.keeps_start, budget.cause);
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
  if (state_->timeline.append(sample)) state_->keep_to_budget();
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
  state.timeline.each_stretch([&](const Stretch& stretch) {
    if (stretch.events.bytes() > bytes)
      since_ns = std::max(since_ns, stretch.events.reach_of(held, bytes));
  });
  state.timeline.forget_gap_before(since_ns);
  state.each_stream([&](auto& stream) { stream.move_to_folder(held, since_ns); });
  return since_ns;
}

void Writer::set_drained(std::int64_t time_ns) { state_->folder.drained_ns = time_ns; }

void Writer::set_tap(Tap tap) { state_->folder.tap = std::move(tap); }

std::int64_t Writer::safe_bytes_left() const {
  return Timeline::start_share(state_->timeline_room()) - state_->timeline.bytes();
}

void Writer::set_budget(Budget budget) {
  state_->budget = std::move(budget);
  state_->keep_to_budget();
}

void Writer::take_excerpts(const Node& node) {
  const std::int64_t offset_ns = node.bursts.empty() ? 0 : node.bursts.back().offset_ns;
  const auto level = state_->timeline.excerpt_due(node.start_ns, offset_ns);
  if (!level) return;
  flush();
  state_->timeline.begin_excerpt(*level);
  for (Lane& lane : state_->lanes) lane.flush();  // They change streams only then.
}

void Writer::describe_gap(Node& node) const {
  node.gap = state_->timeline.gap();
  node.rows_skipped = {state_->timeline.rows_skipped<Event>(),
                       state_->metrics.rows_written() - state_->metrics.rows_kept(),
                       state_->timeline.rows_skipped<Sample>()};
}

void Writer::flush() {
  for (Lane& lane : state_->lanes) lane.flush();
  state_->each_stream([](auto& stream) { stream.flush(); });
}

void Writer::checkpoint(const Catalog& catalog) {
  flush();
  State& state = *state_;
  const Stretch& last = state.timeline.last();
  const decltype(Checkpoint::rows_written) rows_written = {
      last.events.rows_written(), state.metrics.rows_written(), last.samples.rows_written()};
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
  state_->timeline.last().events.forget_before(time_ns);
  state_->timeline.last().samples.forget_before(time_ns);
}

std::int64_t Writer::bytes() const {
  return state_->timeline.bytes() + metric_bytes() + state_->catalog_bytes;
}
std::int64_t Writer::metric_bytes() const { return state_->metrics.bytes(); }

const std::string& Writer::failure() const { return state_->folder.failure; }

std::int64_t Writer::lost_events(int track) const {
  const auto found = state_->folder.lost_by_track.find(track);
  return found == state_->folder.lost_by_track.end() ? 0 : found->second;
}

}  // namespace rankscope::spool
