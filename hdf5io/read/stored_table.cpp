#include "hdf5io/read/stored_table.hpp"

#include <algorithm>
#include <limits>

namespace rankscope::read {
namespace {

// Holds the chunk that two batches share, so that it is inflated once. HDF5's default is 1 MiB.
constexpr std::size_t kChunkCacheBytes = std::size_t{9} << 20;
constexpr std::size_t kChunkCacheSlots = 3;

constexpr std::size_t kTextRowsPerStep = 4096;

// Over 70 years. Sums and differences of two times below it cannot overflow.
constexpr std::int64_t kLongestNs = std::int64_t{1} << 61;

bool fits(H5T_class_t stored, schema::Type type) {
  if (type == schema::Type::kText) return stored == H5T_STRING;
  return stored == H5T_INTEGER || (type == schema::Type::kFloat64 && stored == H5T_FLOAT);
}

template <typename Value>
bool all_within(const std::vector<Value>& values, std::int64_t least, std::int64_t most) {
  Value low = std::numeric_limits<Value>::max();
  Value high = std::numeric_limits<Value>::min();
  for (const Value value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return values.empty() || (low >= least && high <= most);
}

}  // namespace

std::int64_t count_rows(hid_t file, const schema::Table& table) {
  std::int64_t rows = -1;
  for (const schema::Column& column : table.columns) {
    const StoredColumn stored(file, table, column, 0);
    if (!stored.present()) continue;
    if (rows >= 0 && stored.rows() != rows) {
      throw h5::Error("the columns of /" + std::string(table.name) + " differ in length");
    }
    rows = stored.rows();
  }
  return std::max<std::int64_t>(rows, 0);
}

StoredColumn::StoredColumn(hid_t file, const schema::Table& table, const schema::Column& column,
                           std::int64_t referred_rows)
    : column_(&column),
      path_("/" + std::string(table.name) + "/" + std::string(column.name)),
      referred_rows_(referred_rows) {
  if (!h5::exists(file, path_)) return;
  const h5::Handle access(H5Pcreate(H5P_DATASET_ACCESS), "open", path_);
  h5::check(H5Pset_chunk_cache(access, kChunkCacheSlots, kChunkCacheBytes, 1.0), "open", path_);
  dataset_ = h5::Handle(H5Dopen2(file, path_.c_str(), access), "open", path_);
  const h5::Handle space(H5Dget_space(dataset_), "open", path_);
  const h5::Handle type(H5Dget_type(dataset_), "open", path_);
  if (H5Sget_simple_extent_ndims(space) != 1 || !fits(H5Tget_class(type), column.type)) {
    throw h5::Error(path_ + " has the wrong type or shape");
  }
  rows_ = h5::check(H5Sget_simple_extent_npoints(space), "measure", path_);
  if (column.type == schema::Type::kInt32) packed_ = PackedColumn::open(dataset_, H5T_NATIVE_INT32);
  if (column.type == schema::Type::kInt64) packed_ = PackedColumn::open(dataset_, H5T_NATIVE_INT64);
}

template <typename Value>
void StoredColumn::read_numbers(std::int64_t first, std::size_t count, std::vector<Value>& values,
                                Value missing) const {
  if (!present()) return values.assign(count, missing);
  values.resize(count);
  const bool is_within = first >= 0 && first + std::ssize(values) <= rows_;
  if (packed_ && is_within && packed_->read(first, count, values.data())) return;
  h5::read_rows(dataset_, column_->type, first, count, values.data());
}

void StoredColumn::read(std::int64_t first, std::size_t count,
                        std::vector<std::int32_t>& values) const {
  const bool refers = !column_->refers_to.empty();
  if (refers && referred_rows_ == 0) return values.assign(count, kNone);
  read_numbers(first, count, values, static_cast<std::int32_t>(column_->missing));
  if (refers && !all_within(values, kNone, referred_rows_ - 1)) {
    throw h5::Error(path_ + " names a row that /" + std::string(column_->refers_to) + " lacks");
  }
}

void StoredColumn::read(std::int64_t first, std::size_t count,
                        std::vector<std::int64_t>& values) const {
  read_numbers(first, count, values, column_->missing);
  if (column_->unit == "ns" && !all_within(values, -kLongestNs, kLongestNs)) {
    throw h5::Error(path_ + " holds an impossible time");
  }
}

void StoredColumn::read(std::int64_t first, std::size_t count, std::vector<double>& values) const {
  read_numbers(first, count, values, std::numeric_limits<double>::quiet_NaN());
}

void StoredColumn::read(std::int64_t first, std::size_t count,
                        std::vector<std::string>& values) const {
  values.assign(count, {});
  for (std::size_t done = 0; present() && done < count; done += kTextRowsPerStep) {
    ++activity.steps;
    h5::read_text_rows(dataset_, first + done,
                       std::span(values).subspan(done, std::min(kTextRowsPerStep, count - done)));
  }
}

}  // namespace rankscope::read
