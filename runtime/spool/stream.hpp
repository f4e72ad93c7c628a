// One kind of row, as a series of segment files. Private to the writer.
#pragma once

#include <cstring>
#include <deque>
#include <optional>
#include <system_error>
#include <unordered_map>

#include "runtime/spool/format.hpp"

namespace rankscope::spool {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min();

// What the streams of one part share.
struct Folder {
  std::filesystem::path path;
  std::int64_t max_segment_bytes = 64 << 20;
  std::int64_t drained_ns = kNever;  // all that ended earlier has been appended
  std::string failure;
  std::unordered_map<int, std::int64_t> lost_by_track;
};

struct Segment {
  std::filesystem::path path;
  std::int64_t drained_ns = 0;  // when its first row came: no earlier end is in it, or after it
  std::int64_t first_block_ns = 0, latest_ns = 0, bytes = 0, rows = 0, events = 0;
};

template <typename Row>
class Stream {
 public:
  explicit Stream(Folder& folder, std::int64_t first_segment = 0, std::int64_t first_row = 0)
      : folder_(folder), next_segment_(first_segment), rows_written_(first_row) {}

  // True if it wrote a block.
  bool append(const Row& row) {
    if constexpr (requires { row.flags; }) events_ += (row.flags & kMessageOnly) == 0 ? 1 : 0;
    latest_ns_ = std::max(latest_ns_, Layout<Row>::end_ns(row));
    encoder_.add(row);
    if (!encoder_.full()) [[likely]] {
      return false;
    }
    flush();
    return true;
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
    events_ = 0;
    block_drained_ns_ = folder_.drained_ns;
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

  Segment forget_newest() {
    Segment newest = remove(segments_.back());
    segments_.pop_back();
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
      if (segment.latest_ns < since_ns) rows_forgotten_ += segment.rows;
      for_each_block(
          held, segment, segment.latest_ns >= since_ns,
          [&](const BlockHeader& header, const File& file, std::int64_t offset) {
            if (header.latest_ns < since_ns)
              return static_cast<void>(rows_forgotten_ += header.rows);
            if (!copy) copy = File::create(folder_.path / segment.path.filename());
            const std::string block = file.read(offset, sizeof header + header.packed_bytes);
            copy->write(std::exchange(copied_bytes, copied_bytes + std::ssize(block)), block);
          });
    }
  }

  [[nodiscard]] const std::deque<Segment>& segments() const { return segments_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t rows_written() const { return rows_written_; }
  [[nodiscard]] std::int64_t rows_forgotten() const { return rows_forgotten_; }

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
    rows_forgotten_ += segment.rows;
    return segment;
  }

  bool store(const BlockHeader& header) {
    try {
      if (!file_ || segments_.back().bytes >= folder_.max_segment_bytes)
        start_segment(header.latest_ns);
      write_or_undo(segments_.back().bytes);
    } catch (const std::system_error& error) {
      folder_.failure = error.what();
      return false;
    }
    Segment& segment = segments_.back();
    segment.latest_ns = std::max(segment.latest_ns, header.latest_ns);
    segment.bytes += std::ssize(block_);
    segment.rows += header.rows;
    segment.events += events_;
    bytes_ += std::ssize(block_);
    rows_written_ += header.rows;
    return true;
  }

  void start_segment(std::int64_t time_ns) {
    const std::string prefix(kSegmentPrefixes[Layout<Row>::kStream]);
    const std::filesystem::path path = folder_.path / (prefix + std::to_string(next_segment_++));
    file_ = File::create(path);
    segments_.push_back({path, block_drained_ns_, time_ns, time_ns});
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
  std::int64_t next_segment_, rows_written_;
  std::int64_t rows_forgotten_ = 0, bytes_ = 0;
  std::int64_t events_ = 0, block_drained_ns_ = kNever;  // of the block being filled
};

}  // namespace rankscope::spool
