#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include <variant>
#include <vector>

#include "hdf5io/h5/binding.hpp"

namespace rankscope::write {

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

  explicit Batch(const h5::Binding& binding);

  // The rows are of the binding's struct.
  template <typename Row>
  void append(std::span<const Row> rows) {
    append(h5::binding_of<Row>(), rows.data(), rows.size());
  }
  void clear();

  [[nodiscard]] const schema::Table& table() const { return table_; }
  [[nodiscard]] std::span<const Column> columns() const { return columns_; }
  [[nodiscard]] std::size_t rows() const { return rows_; }

 private:
  void append(const h5::Binding& binding, const void* rows, std::size_t count);

  const schema::Table& table_;
  std::vector<Column> columns_;
  std::size_t rows_ = 0;
};

// Small tables, built a row at a time.
class BatchSet {
 public:
  // Gives the row's number.
  template <typename Row>
  std::int32_t add(const Row& row) {
    Batch& batch = batches_.try_emplace(Row::kTable, h5::binding_of<Row>()).first->second;
    batch.append(std::span(&row, 1));
    return static_cast<std::int32_t>(batch.rows() - 1);
  }

  [[nodiscard]] const std::map<std::string_view, Batch>& by_table() const { return batches_; }

 private:
  std::map<std::string_view, Batch> batches_;
};

}  // namespace rankscope::write
