// Reads a table as its row struct.
#pragma once

#include <array>
#include <functional>

#include "hdf5io/h5/binding.hpp"
#include "rankscope/reader.hpp"

namespace rankscope::model {

using h5::columns;

// Takes the share of the work that is done. It may throw to cancel.
using Progress = std::function<void(double)>;

// Copies `count` rows of the chosen columns, or of all, into an array of the binding's struct.
void copy_rows(const Table& from, const std::vector<std::string>& chosen, std::size_t first,
               std::size_t count, const h5::Binding& binding, void* rows);

template <typename Row>
std::vector<Row> read_rows(const Reader& reader) {
  const Table table = reader.read(Row::kTable);
  std::vector<Row> rows(table.rows());
  copy_rows(table, {}, 0, rows.size(), h5::binding_of<Row>(), rows.data());
  return rows;
}

inline double share_read(const Cursor& cursor) {
  return static_cast<double>(cursor.rows_read()) /
         static_cast<double>(std::max<std::int64_t>(cursor.rows_to_read(), 1));
}

// The selected rows, one at a time. Members whose columns are not selected keep their defaults.
template <typename Row>
class Scan {
 public:
  // `after_batch` is called whenever a batch has been used up.
  explicit Scan(const Reader& reader, const Selection& selection = {}, Progress after_batch = {})
      : cursor_(reader.scan(Row::kTable, selection)),
        chosen_(selection.columns),
        after_batch_(std::move(after_batch)) {}

  // Valid until the next call; nullptr at the end.
  const Row* next() { return next_ < filled_ || refill() ? &tile_[next_++] : nullptr; }

 private:
  // A tile at a time, so that rows stay in the cache while their columns are filled in.
  bool refill() {
    if (batch_ == nullptr || copied_ == batch_->rows()) {
      if (batch_ != nullptr && after_batch_) after_batch_(share_read(cursor_));
      copied_ = 0;
      if ((batch_ = cursor_.next()) == nullptr) return false;
    }
    next_ = 0;
    filled_ = std::min(tile_.size(), batch_->rows() - copied_);
    copy_rows(*batch_, chosen_, copied_, filled_, h5::binding_of<Row>(), tile_.data());
    copied_ += filled_;
    return true;
  }

  Cursor cursor_;
  std::vector<std::string> chosen_;
  Progress after_batch_;
  const Table* batch_ = nullptr;
  std::array<Row, 256> tile_;
  std::size_t copied_ = 0, filled_ = 0, next_ = 0;
};

}  // namespace rankscope::model
