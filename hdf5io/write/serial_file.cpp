#include "hdf5io/write/serial_file.hpp"

#include <algorithm>

#include "hdf5io/write/parallel_file.hpp"

namespace rankscope::write {
namespace {

// Below this, a chunk's index and filters take more room than they save.
constexpr std::size_t kMinCompressedRows = 64;
constexpr hsize_t kChunkRows = 65'536;

// A column that the batch lacks is added as not applying, so that the table stays rectangular.
void write_missing(hid_t dataset, const schema::Column& column, std::size_t rows) {
  if (column.type == schema::Type::kText) return;
  const std::vector<std::int64_t> values(rows, column.missing);
  h5::write_rows(dataset, schema::Type::kInt64, 0, rows, values.data());
}

hsize_t rows_in(hid_t dataset) {
  const h5::Handle space(H5Dget_space(dataset), "get a dataset's space");
  return h5::check(H5Sget_simple_extent_npoints(space), "count rows");
}

h5::Handle create(hid_t group, const schema::Column& column, std::size_t rows) {
  return h5::create_column(group, column, rows, rows < kMinCompressedRows ? 0 : kChunkRows);
}

}  // namespace

SerialFile::SerialFile(std::string path)
    : path_(std::move(path)),
      file_(H5Fopen(path_.c_str(), H5F_ACC_RDWR, write_access()), "reopen", path_),
      run_(h5::require_group(file_, "run")) {}

void SerialFile::write(const Batch& table) {
  if (table.rows() == 0) return;
  const h5::Handle group = h5::require_group(file_, table.table().name);
  for (const Batch::Column& column : table.columns()) {
    h5::Handle dataset = create(group, *column.schema, table.rows());
    if (const auto* text = std::get_if<std::vector<std::string>>(&column.values)) {
      h5::write_text_rows(dataset, 0, *text);
    } else {
      h5::write_rows(dataset, column.schema->type, 0, table.rows(), column.data());
    }
    dataset.close(path_);
  }
}

void SerialFile::complete(const schema::Table& table) {
  const h5::Handle group = h5::require_group(file_, table.name);
  hsize_t rows = 0;
  for (const schema::Column& column : table.columns) {
    h5::Handle dataset;
    if (h5::exists(group, column.name)) {
      dataset = {H5Dopen2(group, std::string(column.name).c_str(), H5P_DEFAULT), "open",
                 column.name};
      rows = rows_in(dataset);
    } else if (column.optional) {
      continue;
    } else {
      dataset = create(group, column, rows);
      if (rows > 0) write_missing(dataset, column, rows);
    }
    h5::describe_column(dataset, column);
    dataset.close(path_);
  }
}

void SerialFile::close() {
  for (const schema::Table& table : schema::kTables) complete(table);
  h5::write_attribute(file_, "format", schema::kFormat);
  h5::write_attribute(file_, "format_version", schema::kFormatVersion);
  run_.close(path_);
  file_.close(path_);
}

}  // namespace rankscope::write
