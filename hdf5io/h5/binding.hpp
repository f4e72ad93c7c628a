// Where a row struct keeps each of its table's columns, so that one piece of code moves all rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "rankscope/schema.hpp"

namespace rankscope::h5 {

struct Binding {
  const schema::Table& table;
  std::size_t row_bytes;
  std::vector<std::size_t> offsets;  // by column
};

template <typename Row>
std::size_t offset_in(const Row& row, const void* member) {
  return static_cast<const char*>(member) - reinterpret_cast<const char*>(&row);
}

template <typename Row>
const Binding& binding_of() {
  static_assert(schema::matches_table<Row>(), "the row's members are not its table's columns");
  static const Row row{};
  static const Binding binding = row.apply([](const auto&... cells) {
    return Binding{schema::table(Row::kTable), sizeof(Row), {offset_in(row, &cells)...}};
  });
  return binding;
}

// The names of the columns that these members hold.
template <typename Row, typename... Cells>
std::vector<std::string> columns(Cells Row::*... members) {
  const Binding& binding = binding_of<Row>();
  const Row row{};
  std::vector<std::string> names;
  for (const std::size_t offset : {offset_in(row, &(row.*members))...}) {
    const auto place = std::find(binding.offsets.begin(), binding.offsets.end(), offset);
    names.emplace_back(binding.table.columns[place - binding.offsets.begin()].name);
  }
  return names;
}

}  // namespace rankscope::h5
