// One kind of row, as a series of segment files. Private to the writer.
#pragma once

#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <system_error>
#include <unordered_map>

#include "runtime/spool/block.hpp"
#include "runtime/spool/writer.hpp"

namespace rankscope::spool {

// What the streams of one part share.
struct Folder {
  std::filesystem::path path;
  std::int64_t max_segment_bytes = 64 << 20;
  std::int64_t drained_ns = kNever;  // all that ended earlier has been appended
  std::string failure;
  Writer::Tap tap;
  std::unordered_map<int, std::int64_t> lost_by_track;
};

struct Segment {
  std::filesystem::path path;
  std::int64_t earliest_ns = 0;  // no row in it began earlier
  std::int64_t first_block_ns = 0, latest_ns = 0, bytes = 0, rows = 0, events = 0;
};

template <typename Row>
class Stream {
 public:
  explicit Stream(Folder& folder, std::int64_t first_segment = 0, std::int64_t first_row = 0)
      : folder_(folder), next_segment_(first_segment), rows_written_(first_row) {}

  // True if it wrote a block.
  bool append(const Row& row) {
    if (!own_) [[unlikely]] {
      own_ = std::make_unique<Block<Row>>();
    }
    own_->add(row);
    if (!own_->encoder.full()) [[likely]] {
      return false;
    }
    flush();
    return true;
  }

  [[gnu::noinline]] void flush() {
    if (!own_) return;
    own_->pack();
    store(*own_);
    own_.reset();
  }

  // Writes the block that was packed, unless it was empty.
  void store(Block<Row>& block) {
    BlockHeader& header = block.header;
    if (header.rows != 0) {
      header.rows_before = rows_written_;
      header.checksum = header.expected_checksum();
      std::memcpy(block.packed.data(), &header, sizeof header);
      if (!folder_.failure.empty() || !write(block)) count_lost(block);
      if (std::is_same_v<Row, Event> && folder_.tap)
        folder_.tap(std::string_view(block.packed).substr(sizeof header), header.rows);
    }
    block.begin();
  }

  // Deletes the segments that ended earlier. Gives how many events they had.
  std::int64_t forget_before(std::int64_t time_ns) {
    // A segment that has begun to expire takes no more, or it could never go.
    if (file_ && segments_.back().first_block_ns < time_ns) file_.reset();
    std::int64_t events = 0;
    for (; !segments_.empty() && segments_.front().latest_ns < time_ns; segments_.pop_front()) {
      events += remove(segments_.front()).events;
    }
    if (segments_.empty()) file_.reset();
    return events;
  }

  // Later rows go to a new segment.
  void end_segment() {
    flush();
    file_.reset();
  }

  // Takes over the other's segments, each in its place by when it ends.
  void adopt(Stream& other) {
    other.flush();
    if (other.segments_.empty()) return;
    file_.reset();
    std::ranges::move(std::exchange(other.segments_, {}), std::back_inserter(segments_));
    std::ranges::stable_sort(segments_, {}, &Segment::latest_ns);
    bytes_ += std::exchange(other.bytes_, 0);
    rows_kept_ += std::exchange(other.rows_kept_, 0);
    latest_ns_ = std::max(latest_ns_, other.latest_ns_);
  }

  // Deletes the segment whose rows reach least far back.
  Segment forget_newest() {
    const auto place = std::ranges::max_element(segments_, {}, &Segment::earliest_ns);
    Segment newest = remove(*place);
    segments_.erase(place);
    file_.reset();
    return newest;
  }

  // The time from which the newest blocks, of about that many bytes in all, hold every row.
  [[nodiscard]] std::int64_t reach_of(const auto& held, std::int64_t bytes) const {
    std::int64_t since_ns = kNever;
    for (auto segment = segments_.rbegin(); segment != segments_.rend(); ++segment) {
      std::int64_t newer_bytes = segment->bytes;
      if (bytes <= 0) since_ns = std::max(since_ns, segment->latest_ns);
      for_each_block(held, *segment, bytes > 0,
                     [&](const BlockHeader& header, const File&, std::int64_t) {
                       newer_bytes -= sizeof header + header.packed_bytes;
                       if (newer_bytes >= bytes) since_ns = std::max(since_ns, header.latest_ns);
                     });
      bytes -= segment->bytes;
    }
    return since_ns == kNever ? kNever : since_ns + 1;
  }

  // The folder has changed. Blocks that end before `since_ns` stay behind.
  void move_to_folder(const auto& held, std::int64_t since_ns) {
    file_.reset();
    for (const Segment& segment : std::exchange(segments_, {})) {
      std::optional<File> copy;
      std::int64_t copied_bytes = 0;
      if (segment.latest_ns < since_ns) rows_kept_ -= segment.rows;
      for_each_block(
          held, segment, segment.latest_ns >= since_ns,
          [&](const BlockHeader& header, const File& file, std::int64_t offset) {
            if (header.latest_ns < since_ns) return static_cast<void>(rows_kept_ -= header.rows);
            if (!copy) copy = File::create(folder_.path / segment.path.filename());
            const std::string block = file.read(offset, sizeof header + header.packed_bytes);
            copy->write(std::exchange(copied_bytes, copied_bytes + std::ssize(block)), block);
          });
    }
  }

  [[nodiscard]] const std::deque<Segment>& segments() const { return segments_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t rows_written() const { return rows_written_; }
  [[nodiscard]] std::int64_t rows_kept() const { return rows_kept_; }
  // The latest end of any row that was written.
  [[nodiscard]] std::int64_t latest_ns() const { return latest_ns_; }

 private:
  static void for_each_block(const auto& held, const Segment& segment, bool is_wanted, auto visit) {
    const auto file = held.find(segment.path);
    BlockHeader header;
    for (std::int64_t offset = 0; is_wanted && file != held.end() && offset < segment.bytes;
         offset += sizeof header + header.packed_bytes) {
      const std::string bytes = file->second.read(offset, sizeof header);
      if (bytes.size() < sizeof header) return;
      std::memcpy(&header, bytes.data(), sizeof header);
      visit(header, file->second, offset);
    }
  }

  const Segment& remove(const Segment& segment) {
    os::remove_tree(segment.path);
    bytes_ -= segment.bytes;
    rows_kept_ -= segment.rows;
    return segment;
  }

  bool write(const Block<Row>& block) {
    const BlockHeader& header = block.header;
    try {
      if (!file_ || segments_.back().bytes >= folder_.max_segment_bytes) start_segment(block);
      write_or_undo(segments_.back().bytes, block.packed);
    } catch (const std::system_error& error) {
      folder_.failure = error.what();
      return false;
    }
    Segment& segment = segments_.back();
    segment.earliest_ns = std::min(segment.earliest_ns, block.earliest_ns);
    segment.latest_ns = std::max(segment.latest_ns, header.latest_ns);
    segment.bytes += std::ssize(block.packed);
    segment.rows += header.rows;
    segment.events += header.rows - block.message_only_rows;
    bytes_ += std::ssize(block.packed);
    rows_written_ += header.rows;
    rows_kept_ += header.rows;
    latest_ns_ = std::max(latest_ns_, header.latest_ns);
    return true;
  }

  void start_segment(const Block<Row>& first) {
    const std::string prefix(kSegmentPrefixes[Layout<Row>::kStream]);
    const std::filesystem::path path = folder_.path / (prefix + std::to_string(next_segment_++));
    file_ = File::create(path);
    segments_.push_back({path, first.earliest_ns, first.header.latest_ns, first.header.latest_ns});
  }

  // Half a block would be counted as lost a second time, by the reader.
  void write_or_undo(std::int64_t offset, std::string_view bytes) {
    try {
      file_->write(offset, bytes);
    } catch (const std::system_error&) {
      file_->truncate(offset);
      throw;
    }
  }

  void count_lost(const Block<Row>& block) {
    if constexpr (requires { &Row::track; }) {
      std::vector<Row> rows;
      unpack_block(std::string_view(block.packed).substr(sizeof(BlockHeader)), rows);
      for (const Row& row : rows) {
        if constexpr (requires { row.flags; }) {
          if ((row.flags & kMessageOnly) != 0) continue;
        }
        ++folder_.lost_by_track[row.track];
      }
    }
  }

  Folder& folder_;
  // Only while rows wait in it: a block is large, and most streams of a long run are idle.
  std::unique_ptr<Block<Row>> own_;
  std::optional<File> file_;  // the last segment, while it takes more
  std::deque<Segment> segments_;
  std::int64_t next_segment_, rows_written_;
  std::int64_t rows_kept_ = 0, bytes_ = 0, latest_ns_ = kNever;
};

}  // namespace rankscope::spool
