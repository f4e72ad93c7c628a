// Reads a part, trusting nothing in it. Numbers in the catalog and in rows are as they were stored:
// the caller checks them against the tables they point into.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <vector>

#include "runtime/spool/format.hpp"

namespace rankscope::spool {

// Throws Damaged, or std::runtime_error for a file that cannot be read or is of a newer version.
// The message names the file.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

// What the block headers of one stream say.
struct Survey {
  std::int64_t rows = 0;        // in blocks that are all there
  std::int64_t first_row = 0;   // rows before the oldest block: forgotten, or lost
  std::int64_t known_rows = 0;  // rows up to the end of the newest block, even a torn one
  std::int64_t latest_ns = std::numeric_limits<std::int64_t>::min();

  // The latest end in the block after the last rows that are missing, if any are.
  std::int64_t resumes_ns = std::numeric_limits<std::int64_t>::min();

  // Rows in segments or blocks that are gone. With `forgetting`, the oldest were meant to go.
  [[nodiscard]] std::int64_t missing(std::int64_t rows_written, bool forgetting) const;
};

// Walks the blocks of one stream, oldest first. A segment is read up to its first bad header.
class Blocks {
 public:
  Blocks(const std::filesystem::path& folder, std::uint32_t stream);

  // Moves to the next block that is all there.
  bool next();
  [[nodiscard]] const BlockHeader& header() const { return header_; }
  [[nodiscard]] const Survey& survey() const { return survey_; }  // so far

  // Replaces `rows` with the block's. A damaged block gives none.
  template <typename Row>
  void read(std::vector<Row>& rows) const;

 private:
  bool next_in_segment();

  std::uint32_t stream_;
  std::vector<std::filesystem::path> segments_;  // still to open, newest first
  std::optional<File> file_;
  std::int64_t file_bytes_ = 0, block_end_ = 0;
  BlockHeader header_;
  Survey survey_;
};

Survey survey(const std::filesystem::path& folder, std::uint32_t stream);

}  // namespace rankscope::spool
