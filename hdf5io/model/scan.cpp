#include "hdf5io/model/scan.hpp"

#include <utility>

namespace rankscope::model {

void copy_rows(const Table& from, const std::vector<std::string>& chosen, std::size_t first,
               std::size_t count, const h5::Binding& binding, void* rows) {
  for (std::size_t index = 0; count > 0 && index < binding.offsets.size(); ++index) {
    const schema::Column& column = binding.table.columns[index];
    if (!chosen.empty() && std::find(chosen.begin(), chosen.end(), column.name) == chosen.end())
      continue;
    char* cell = static_cast<char*>(rows) + binding.offsets[index];
    const auto copy = [&, stride = binding.row_bytes]<typename Cell>(std::span<const Cell> values) {
      for (const Cell& value : values.subspan(first, count)) {
        *reinterpret_cast<Cell*>(std::exchange(cell, cell + stride)) = value;
      }
    };
    if (column.type == schema::Type::kInt32) copy(from.int32(column.name));
    if (column.type == schema::Type::kInt64) copy(from.int64(column.name));
    if (column.type == schema::Type::kFloat64) copy(from.float64(column.name));
    if (column.type == schema::Type::kText) copy(from.text(column.name));
  }
}

}  // namespace rankscope::model
