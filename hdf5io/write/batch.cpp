#include "hdf5io/write/batch.hpp"

#include <algorithm>
#include <cmath>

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

Batch::Batch(std::string_view table, std::string_view columns) : table_(&schema::table(table)) {
  while (!columns.empty()) {
    const std::string_view name = columns.substr(0, columns.find(' '));
    columns.remove_prefix(std::min(columns.size(), name.size() + 1));
    Column& column = columns_.emplace_back(Column{&schema::column(*table_, name)});
    const schema::Type type = column.schema->type;
    if (type == schema::Type::kInt64) column.values = std::vector<std::int64_t>();
    if (type == schema::Type::kFloat64) column.values = std::vector<double>();
    if (type == schema::Type::kText) column.values = std::vector<std::string>();
  }
}

void Batch::resize(std::size_t rows) {
  for (Column& column : columns_) {
    std::visit([rows](auto& held) { held.resize(rows); }, column.values);
  }
  rows_ = rows;
}

void Batch::append(Column& column, std::int64_t number) {
  if (auto* narrow = std::get_if<std::vector<std::int32_t>>(&column.values)) {
    narrow->push_back(static_cast<std::int32_t>(number));
  } else {
    std::get<std::vector<std::int64_t>>(column.values).push_back(number);
  }
}

void Batch::append(Column& column, std::string_view text) {
  std::get<std::vector<std::string>>(column.values).emplace_back(text);
}

}  // namespace rankscope::write
