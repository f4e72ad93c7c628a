#include "hdf5io/write/serial_file.hpp"

#include "hdf5io/write/parallel_file.hpp"

namespace rankscope::write {
namespace {

// Below this, a chunk's index and filters take more room than they save.
constexpr std::size_t kMinCompressedRows = 64;
constexpr hsize_t kChunkRows = 65'536;

h5::Handle create(hid_t group, const schema::Column& column, std::size_t rows) {
  return h5::create_column(group, column, rows, rows < kMinCompressedRows ? 0 : kChunkRows);
}

}  // namespace

SerialFile::SerialFile(std::string path)
    : path_(std::move(path)),
      file_(H5Fopen(path_.c_str(), H5F_ACC_RDWR, write_access()), "reopen", path_),
      run_(h5::require_group(file_, "run")) {}

void SerialFile::write(const Batch& table) {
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

  for (const schema::Column& column : table.columns) {
    h5::Handle dataset;
    if (h5::exists(group, column.name)) {
      dataset = {H5Dopen2(group, std::string(column.name).c_str(), H5P_DEFAULT), "open",
                 column.name};

    } else if (column.optional) {
      continue;
    } else {
      dataset = create(group, column, 0);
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
