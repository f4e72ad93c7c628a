#include "runtime/spool/writer.hpp"

#include <deque>
#include <limits>
#include <optional>
#include <system_error>
#include <unordered_map>

#include "runtime/spool/archive.hpp"
#include "runtime/spool/format.hpp"

namespace rankscope::spool {
namespace {

constexpr std::int64_t kSegmentBytes = 64 << 20;
constexpr std::int64_t kMinBallastBytes = 128 << 10;
constexpr std::string_view kBallastFile = "ballast";
constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min();

// What the streams of one part share.
struct Folder {
  std::filesystem::path path;
  std::int64_t segment_bytes = 0;
  std::string failure;
  std::unordered_map<int, std::int64_t> lost_by_track;
};

template <typename Row>
class Stream {
 public:
  explicit Stream(Folder& folder) : folder_(folder) {}

  void append(const Row& row) {
    latest_ns_ = std::max(latest_ns_, Layout<Row>::end_ns(row));
    encoder_.add(row);
    if (encoder_.full()) [[unlikely]] {
      flush();
    }
  }

  [[gnu::noinline]] void flush() {
    if (encoder_.rows() == 0) return;
    BlockHeader header{.stream = Layout<Row>::kStream,
                       .rows = encoder_.rows(),
                       .rows_before = rows_written_,
                       .latest_ns = std::exchange(latest_ns_, kNever)};
    block_.resize(sizeof header);
    encoder_.pack(block_);
    header.packed_bytes = block_.size() - sizeof header;
    header.checksum = header.expected_checksum();
    std::memcpy(block_.data(), &header, sizeof header);
    if (!folder_.failure.empty() || !store(header)) count_lost();
  }

  void forget_before(std::int64_t time_ns) {
    // A segment that has begun to expire takes no more, or it could never go.
    if (file_ && segments_.back().first_block_ns < time_ns) file_.reset();
    while (!segments_.empty() && segments_.front().latest_ns < time_ns) {
      os::remove_tree(segments_.front().path);
      folder_.segment_bytes -= segments_.front().bytes;
      segments_.pop_front();
      if (segments_.empty()) file_.reset();
    }
  }

  [[nodiscard]] std::int64_t rows_written() const { return rows_written_; }

 private:
  struct Segment {
    std::filesystem::path path;
    std::int64_t first_block_ns = 0, latest_ns = 0, bytes = 0;
  };

  bool store(const BlockHeader& header) {
    try {
      if (!file_ || segments_.back().bytes >= kSegmentBytes) start_segment(header.latest_ns);
      write_or_undo(segments_.back().bytes);
    } catch (const std::system_error& error) {
      folder_.failure = error.what();
      return false;
    }
    Segment& segment = segments_.back();
    segment.latest_ns = std::max(segment.latest_ns, header.latest_ns);
    segment.bytes += std::ssize(block_);
    folder_.segment_bytes += std::ssize(block_);
    rows_written_ += header.rows;
    return true;
  }

  void start_segment(std::int64_t time_ns) {
    const std::string prefix(kSegmentPrefixes[Layout<Row>::kStream]);
    const std::filesystem::path path = folder_.path / (prefix + std::to_string(next_segment_++));
    file_ = File::create(path);
    segments_.push_back({path, time_ns, time_ns});
  }

  // Half a block would be counted as lost a second time, by the reader.
  void write_or_undo(std::int64_t offset) {
    try {
      file_->write(offset, block_);
    } catch (const std::system_error&) {
      file_->truncate(offset);
      throw;
    }
  }

  void count_lost() {
    if constexpr (requires { &Row::track; }) {
      Decoder<Row> rows(std::string_view(block_).substr(sizeof(BlockHeader)));
      while (!rows.done()) {
        const Row& row = rows.next();
        if constexpr (requires { row.flags; }) {
          if ((row.flags & kMessageOnly) != 0) continue;
        }
        ++folder_.lost_by_track[row.track];
      }
    }
  }

  Folder& folder_;
  std::int64_t latest_ns_ = kNever;
  Encoder<Row> encoder_;
  std::string block_;
  std::optional<File> file_;  // the last segment, while it takes more
  std::deque<Segment> segments_;
  std::int64_t next_segment_ = 0;
  std::int64_t rows_written_ = 0;
};

}  // namespace

struct Writer::State {
  Folder folder;
  Stream<Event> events{folder};
  Stream<Metric> metrics{folder};
  Stream<Sample> samples{folder};
  std::int64_t catalog_bytes = 0;
  std::int64_t ballast_bytes = 0;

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
}

Writer::~Writer() { state_->drop_ballast(); }

void Writer::append(const Event& event) { state_->events.append(event); }
void Writer::append(const Metric& metric) { state_->metrics.append(metric); }
void Writer::append(const Sample& sample) { state_->samples.append(sample); }

void Writer::flush() {
  state_->events.flush();
  state_->metrics.flush();
  state_->samples.flush();
}

void Writer::checkpoint(const Catalog& catalog) {
  flush();
  State& state = *state_;
  const decltype(Checkpoint::rows_written) rows_written = {
      state.events.rows_written(), state.metrics.rows_written(), state.samples.rows_written()};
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
}

void Writer::forget_before(std::int64_t time_ns) {
  state_->events.forget_before(time_ns);
  state_->samples.forget_before(time_ns);
}

std::int64_t Writer::bytes() const { return state_->folder.segment_bytes + state_->catalog_bytes; }

const std::string& Writer::failure() const { return state_->folder.failure; }

std::int64_t Writer::lost_events(int track) const {
  const auto found = state_->folder.lost_by_track.find(track);
  return found == state_->folder.lost_by_track.end() ? 0 : found->second;
}

}  // namespace rankscope::spool
