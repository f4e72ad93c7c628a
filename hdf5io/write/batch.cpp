#include "hdf5io/write/batch.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rankscope::write {

const void* Batch::Column::data() const {
  return std::visit([](const auto& held) -> const void* { return held.data(); }, values);
}

bool Batch::Column::all_missing() const {
  const auto is_missing = [this]<typename Value>(const Value& value) {
    if constexpr (std::is_integral_v<Value>) {
      return value == schema->missing;
    } else if constexpr (std::is_floating_point_v<Value>) {
      return std::isnan(value);
    } else {
      return value.empty();
    }
  };
  return std::visit(
      [&](const auto& held) { return std::all_of(held.begin(), held.end(), is_missing); }, values);
}

Batch::Batch(const h5::Binding& binding) : table_(binding.table) {
  for (const schema::Column& declared : table_.columns) {
    Column& column = columns_.emplace_back(Column{&declared});
    const schema::Type type = declared.type;
    if (type == schema::Type::kInt64) column.values = std::vector<std::int64_t>();
    if (type == schema::Type::kFloat64) column.values = std::vector<double>();
    if (type == schema::Type::kText) column.values = std::vector<std::string>();
  }
}

void Batch::clear() {
  for (Column& column : columns_) std::visit([](auto& held) { held.clear(); }, column.values);
  rows_ = 0;
}

void Batch::append(const h5::Binding& binding, const void* rows, std::size_t count) {
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const char* cell = static_cast<const char*>(rows) + binding.offsets[index];
    std::visit(
        [&, stride = binding.row_bytes]<typename Cell>(std::vector<Cell>& held) {
          held.resize(rows_ + count);
          for (Cell& value : std::span(held).subspan(rows_)) {
            value = *reinterpret_cast<const Cell*>(std::exchange(cell, cell + stride));
          }
        },
        columns_[index].values);
  }
  rows_ += count;
}

}  // namespace rankscope::write
