#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "rankscope/schema.hpp"

namespace rankscope::write {

// What a column of the file holds for a value of this type.
template <typename Value>
using Stored = std::conditional_t<
    std::is_floating_point_v<Value>, double,
    std::conditional_t<sizeof(Value) == sizeof(std::int64_t), std::int64_t, std::int32_t>>;

// Rows of one table of the schema, held by column.
class Batch {
 public:
  struct Column {
    const schema::Column* schema;
    std::variant<std::vector<std::int32_t>, std::vector<std::int64_t>, std::vector<double>,
                 std::vector<std::string>>
        values;

    [[nodiscard]] const void* data() const;
    // Whether every value is the one that stands for "does not apply".
    [[nodiscard]] bool all_missing() const;
  };

  // `columns` are names separated by spaces, in the order that add() takes.
  Batch(std::string_view table, std::string_view columns);

  // Appends a row, and gives its number.
  template <typename... Cells>
  std::int32_t add(const Cells&... cells) {
    std::size_t column = 0;
    (append(columns_.at(column++), cells), ...);
    return static_cast<std::int32_t>(rows_++);
  }

  void resize(std::size_t rows);
  template <typename Value>
  Stored<Value>* values(std::size_t column) {
    return std::get<std::vector<Stored<Value>>>(columns_[column].values).data();
  }

  [[nodiscard]] const schema::Table& table() const { return *table_; }
  [[nodiscard]] std::span<const Column> columns() const { return columns_; }
  [[nodiscard]] std::size_t rows() const { return rows_; }

 private:
  static void append(Column& column, std::int64_t number);
  static void append(Column& column, std::string_view text);

  const schema::Table* table_;
  std::vector<Column> columns_;
  std::size_t rows_ = 0;
};

}  // namespace rankscope::write
