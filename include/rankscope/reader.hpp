// Reads a rankscope profile. Tables and columns have the names in schema.hpp.
//
//   rankscope::Reader reader("profile.h5");
//   const rankscope::Table names = reader.read("names");
//   auto cursor = reader.scan("timeline", {.columns = {"name", "duration_ns"}});
//   while (const rankscope::Table* batch = cursor.next()) { ... batch->int32("name") ... }
//
// A table that the file lacks has no rows, and a column that it lacks reads as its
// schema::Column::missing value, NaN or empty text. A column that numbers the rows of another table
// (schema::Column::refers_to) holds only -1 and valid rows, and `parent` columns hold no cycle.
// HDF5 is not thread-safe, so use readers from one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)
namespace rankscope {

// A file that cannot be used. The message is one line, naming the file and the cause.
class ReadError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The attributes of / and /run.
struct RunInfo {
  std::int32_t format_version = 0;
  std::string status;
  std::int64_t epoch_unix_ns = 0;
  std::int32_t writers = 0;
  std::string transport;
  std::int64_t wall_ns = 0;
  std::int32_t restart_count = 0;
  std::string name, command, job_id, step_id, outcome, rank_source;
  std::string options, tags, versions, hardware;  // JSON text, or empty
};

// Columns of equal length: a whole table, or one batch of it. Asking for a column that was not
// selected, or as another type than the schema's, throws std::invalid_argument.
class Table {
 public:
  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::span<const std::int32_t> int32(std::string_view column) const;
  [[nodiscard]] std::span<const std::int64_t> int64(std::string_view column) const;
  [[nodiscard]] std::span<const double> float64(std::string_view column) const;
  [[nodiscard]] std::span<const std::string> text(std::string_view column) const;

 private:
  friend class Cursor;
  struct Column {
    std::string_view name;
    std::variant<std::vector<std::int32_t>, std::vector<std::int64_t>, std::vector<double>,
                 std::vector<std::string>>
        values;
  };
  template <typename Value>
  std::span<const Value> values(std::string_view column) const;

  std::vector<Column> columns_;
  std::size_t rows_ = 0;
};

struct Selection {
  std::vector<std::string> columns;  // empty: all
  // The window [from_ns, to_ns). Events and messages are kept whole if they overlap it.
  std::int64_t from_ns = std::numeric_limits<std::int64_t>::min();
  std::int64_t to_ns = std::numeric_limits<std::int64_t>::max();
  // Empty: all. Tests the `rank` column, or either of `source` and `dest`.
  std::vector<std::int32_t> ranks;
  std::size_t batch_rows = std::size_t{1} << 16;
};

// The selected rows of one table, in the file's order. It may outlive its Reader.
class Cursor {
 public:
  Cursor(Cursor&&) noexcept;
  Cursor& operator=(Cursor&&) noexcept;
  ~Cursor();

  // The next batch, never empty and valid until the next call; nullptr at the end.
  const Table* next();

  // For progress: the rows read from the file so far, selected or not, and the most it will read.
  [[nodiscard]] std::int64_t rows_read() const;
  [[nodiscard]] std::int64_t rows_to_read() const;

 private:
  friend class Reader;
  struct State;
  explicit Cursor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// Every method throws ReadError for a bad file, and std::invalid_argument for a name that is not in
// the schema.
class Reader {
 public:
  explicit Reader(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const RunInfo& run() const { return run_; }
  [[nodiscard]] std::int64_t rows(std::string_view table) const;
  [[nodiscard]] bool has_column(std::string_view table, std::string_view column) const;

  // A whole table, in memory. For /timeline, /messages, /metrics and /samples, prefer scan().
  [[nodiscard]] Table read(std::string_view table, std::vector<std::string> columns = {}) const;
  [[nodiscard]] Cursor scan(std::string_view table, const Selection& selection = {}) const;

 private:
  struct File;
  std::string path_;
  std::shared_ptr<const File> file_;
  RunInfo run_;
};

}  // namespace rankscope
#pragma GCC visibility pop
