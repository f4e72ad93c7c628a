// One table as the file stores it, checked against the schema.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hdf5io/h5/h5.hpp"
#include "hdf5io/read/activity.hpp"
#include "hdf5io/read/packed_column.hpp"
#include "rankscope/reader.hpp"

namespace rankscope::read {

// The table's length; 0 if the file lacks it. Throws h5::Error if its columns disagree.
std::int64_t count_rows(hid_t file, const schema::Table& table);

class StoredColumn {
 public:
  // `referred_rows` is the length of the table that the column refers to, if it does.
  StoredColumn(hid_t file, const schema::Table& table, const schema::Column& column,
               std::int64_t referred_rows);

  [[nodiscard]] const schema::Column& declaration() const { return *column_; }
  [[nodiscard]] bool present() const { return dataset_.valid(); }
  [[nodiscard]] std::int64_t rows() const { return rows_; }

  // Each makes `values` the `count` rows from `first`.
  void read(std::int64_t first, std::size_t count, std::vector<std::int32_t>& values) const;
  void read(std::int64_t first, std::size_t count, std::vector<std::int64_t>& values) const;
  void read(std::int64_t first, std::size_t count, std::vector<double>& values) const;
  void read(std::int64_t first, std::size_t count, std::vector<std::string>& values) const;

 private:
  template <typename Value>
  void read_numbers(std::int64_t first, std::size_t count, std::vector<Value>& values,
                    Value missing) const;

  const schema::Column* column_;
  std::string path_;
  h5::Handle dataset_;
  std::unique_ptr<PackedColumn> packed_;
  std::int64_t rows_ = 0;
  std::int64_t referred_rows_;
};

// Runs `work`, turning any sign of a damaged file into a ReadError that names it.
template <typename Work>
auto guarded(const std::string& path, Work work) {
  struct Active {
    const char* outer;
    ~Active() { activity.path = outer; }
  } const active{activity.path.exchange(path.c_str())};
  ++activity.steps;
  try {
    return work();
  } catch (const h5::Error& error) {
    throw ReadError(path + " is corrupted: " + error.what());
  } catch (const std::length_error&) {
    throw ReadError(path + " is corrupted: a table has an impossible length");
  } catch (const std::bad_alloc&) {
    throw ReadError(path + " is corrupted, or too large for this machine's memory");
  }
}

}  // namespace rankscope::read
