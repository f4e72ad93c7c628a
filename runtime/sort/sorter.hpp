// One writer's stable sort in fixed memory: sorted runs go to scratch files, and are merged as they
// are read back. Rows that fit in memory never touch the disk.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "runtime/sort/ordering.hpp"
#include "runtime/sort/scratch.hpp"
#include "runtime/spool/row_codec.hpp"

namespace rankscope::sort {

// Blocks are smaller than a spool's, since each run that is being merged holds one.
constexpr std::size_t kRunStreamBytes = 16 << 10;

template <typename Row>
struct Run {
  Row first;
  std::vector<Scratch::Piece> blocks;
};

template <typename Row>
class RunWriter {
 public:
  explicit RunWriter(Scratch& scratch) : scratch_(scratch) {}

  void add(const Row& row) {
    if (encoder_->full(kRunStreamBytes)) [[unlikely]] {
      flush();
    }
    encoder_->add(row);
  }

  Run<Row> finish(const Row& first) {
    flush();
    return {first, std::move(blocks_)};
  }

 private:
  void flush() {
    packed_.clear();
    encoder_->pack(packed_);
    blocks_.push_back(scratch_.put(packed_));
  }

  Scratch& scratch_;
  std::unique_ptr<spool::Encoder<Row>> encoder_ = std::make_unique<spool::Encoder<Row>>();
  std::string packed_;
  std::vector<Scratch::Piece> blocks_;
};

// A run takes memory only from its first row to its last, and most cover a short time.
template <typename Row>
class RunMerger {
 public:
  static constexpr std::size_t kBytesPerRun =
      2 * kRunStreamBytes + spool::codec::kSlots * sizeof(Row);

  RunMerger(const Scratch& scratch, std::vector<Run<Row>> runs) : scratch_(scratch) {
    cursors_.reserve(runs.size());
    for (Run<Row>& run : runs) {
      Cursor& cursor = cursors_.emplace_back(Cursor{std::move(run)});
      heap_.push_back({cursor.run.first.lead(), &cursor.run.first, &cursor});
    }
    for (std::size_t place = heap_.size(); place-- > 0;) sink(place);
  }

  // Gives how many rows it copied: fewer than there is room for only at the end.
  std::size_t read(std::span<Row> rows) {
    std::size_t count = 0;
    while (count < rows.size() && !heap_.empty()) {
      Head& head = heap_.front();
      Cursor& cursor = *head.cursor;
      if (cursor.decoder) rows[count++] = *head.row;
      if ((cursor.decoder && !cursor.decoder->done()) || load(cursor)) {
        head.row = &cursor.decoder->next();
        head.lead = head.row->lead();
      } else {
        head = heap_.back();
        heap_.pop_back();
      }
      sink(0);
    }
    return count;
  }

 private:
  struct Cursor {
    Run<Row> run;
    std::size_t next_block = 0;
    std::unique_ptr<spool::Decoder<Row>> decoder;
  };
  struct Head {
    std::uint64_t lead;
    const Row* row;
    Cursor* cursor;

    bool operator<(const Head& other) const {
      if (lead != other.lead) return lead < other.lead;
      return cursor < other.cursor ? !(*other.row < *row) : *row < *other.row;
    }
  };

  bool load(Cursor& cursor) {
    cursor.decoder.reset();
    if (cursor.next_block == cursor.run.blocks.size()) return false;
    const std::string packed = scratch_.get(cursor.run.blocks[cursor.next_block++]);
    cursor.decoder = std::make_unique<spool::Decoder<Row>>(packed);
    return true;
  }

  void sink(std::size_t place) {
    for (std::size_t child = 2 * place + 1; child < heap_.size(); child = 2 * place + 1) {
      if (child + 1 < heap_.size() && heap_[child + 1] < heap_[child]) ++child;
      if (heap_[place] < heap_[child]) break;
      std::swap(heap_[place], heap_[child]);
      place = child;
    }
  }

  const Scratch& scratch_;
  std::vector<Cursor> cursors_;
  std::vector<Head> heap_;
};

template <typename Row>
class Sorter {
 public:
  Sorter(std::vector<std::filesystem::path> scratch_folders, std::size_t memory)
      : scratch_(std::move(scratch_folders)),
        run_rows_(std::max<std::size_t>(
            kMinRunRows,
            std::min(memory, kMaxRunBytes) / (sizeof(Row) + Ordering<Row>::kBytesPerRow))),
        most_runs_(std::max<std::size_t>(kMinFanIn, memory / RunMerger<Row>::kBytesPerRun)) {
    buffer_.reserve(run_rows_);
  }

  void add(const Row& row) {
    if (buffer_.size() == run_rows_) [[unlikely]] {
      spill();
    }
    buffer_.push_back(row);
    ++rows_;
  }

  [[nodiscard]] std::int64_t rows() const { return rows_; }

  // After the last add(), does a little of what must precede read(). True when nothing is left.
  bool prepare() {
    if (prepared_) return true;
    if (runs_.empty()) {
      ordering_.sort(buffer_);
      return prepared_ = true;
    }
    if (!buffer_.empty()) {
      spill();
      buffer_ = std::vector<Row>();
      ordering_ = {};
    }
    if (combined_ || runs_.size() > most_runs_) {
      combine_some();
      return false;
    }
    merger_ = std::make_unique<RunMerger<Row>>(scratch_, std::move(runs_));
    return prepared_ = true;
  }

  // Gives how many rows it copied: fewer than there is room for only at the end.
  std::size_t read(std::span<Row> rows) {
    if (merger_) return merger_->read(rows);
    const std::size_t count = std::min(rows.size(), ordering_.size() - already_read_);
    for (Row& row : rows.first(count)) row = ordering_[already_read_++];
    return count;
  }

 private:
  static constexpr std::size_t kMinRunRows = 1024;
  static constexpr std::size_t kMinFanIn = 4;
  // Longer runs only miss the cache more.
  static constexpr std::size_t kMaxRunBytes = 24 << 20;

  [[gnu::noinline]] void spill() {
    ordering_.sort(buffer_);
    RunWriter<Row> run(scratch_);
    for (std::size_t place = 0; place < ordering_.size(); ++place) {
      ordering_.prefetch(place + 16);
      run.add(ordering_[place]);
    }
    runs_.push_back(run.finish(ordering_[0]));
    buffer_.clear();
  }

  // Too many runs to merge at once: neighbours become one, which keeps the sort stable.
  void combine_some() {
    if (!combined_) {
      const std::size_t count = std::min(most_runs_, runs_.size() - most_runs_ + 1);
      if (combine_at_ + count > runs_.size()) combine_at_ = 0;
      const auto first = runs_.begin() + combine_at_;
      std::vector<Run<Row>> group(first, first + count);
      for (const Run<Row>& run : group) first->first = std::min(first->first, run.first);
      runs_.erase(first + 1, first + count);
      merger_ = std::make_unique<RunMerger<Row>>(scratch_, std::move(group));
      combined_ = std::make_unique<RunWriter<Row>>(scratch_);
    }
    std::vector<Row> rows(kMinRunRows);
    rows.resize(merger_->read(rows));
    for (const Row& row : rows) combined_->add(row);
    if (!rows.empty()) return;
    Run<Row>& run = runs_[combine_at_++];
    run = combined_->finish(run.first);
    combined_.reset();
  }

  Scratch scratch_;
  std::size_t run_rows_, most_runs_;
  std::int64_t rows_ = 0;
  std::vector<Row> buffer_;
  Ordering<Row> ordering_;
  std::vector<Run<Row>> runs_;
  std::unique_ptr<RunMerger<Row>> merger_;
  std::unique_ptr<RunWriter<Row>> combined_;
  std::size_t combine_at_ = 0, already_read_ = 0;
  bool prepared_ = false;
};

}  // namespace rankscope::sort
