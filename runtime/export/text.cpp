// The text formats: CSV and folded stacks.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "rankscope/schema.hpp"
#include "runtime/export/catalog.hpp"
#include "runtime/export/export.hpp"
#include "runtime/export/output.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::exporting {
namespace {

// RFC 4180 quoting, with an apostrophe before whatever a spreadsheet would run as a formula.
std::string csv_field(std::string_view raw) {
  std::string text = os::printable(raw);
  const std::size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && text.find_first_of("=+-@", first) == first) text.insert(0, "'");
  // Spreadsheets in some locales split on semicolons.
  if (text.find_first_of("\",;") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

template <typename Number>
void append_number(std::string& line, Number value) {
  char digits[32];
  line.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

// One stored column, which becomes one or more fields.
class CsvColumn {
 public:
  CsvColumn(const Reader& reader, const Catalog& catalog, const schema::Table& table,
            const schema::Column& column)
      : column_(column), header_(column.name) {
    if (column.refers_to == "names") {
      label_names(reader, table.name == "metrics");
    } else if (column.name == "phase" || column.name == "stack") {
      label_ = [&catalog, tree = Tree(reader, column.refers_to),
                separator = column.name == "phase" ? '/' : ';'](std::int32_t row) {
        return csv_field(catalog.path(tree, row, separator));
      };
    } else if (column.name == "track") {
      header_ += ",track_label";
      label_ = [&catalog](std::int32_t row) {
        return fmt::format("{},{}", row, csv_field(catalog.tracks[row].label));
      };
    }
    if (label_) labels_.resize(static_cast<std::int32_t>(reader.rows(column.refers_to)));
  }

  [[nodiscard]] const std::string& header() const { return header_; }

  void bind(const Table& batch) {
    if (column_.type == schema::Type::kInt32) int32_ = batch.int32(column_.name);
    if (column_.type == schema::Type::kInt64) int64_ = batch.int64(column_.name);
    if (column_.type == schema::Type::kFloat64) float64_ = batch.float64(column_.name);
    if (column_.type == schema::Type::kText) text_ = batch.text(column_.name);
  }

  void append(std::string& line, std::size_t i) {
    if (label_) {
      std::string& label = labels_[int32_[i]];
      if (label.empty()) label = label_(int32_[i]);
      line += label;
    } else if (!int32_.empty()) {
      append_number(line, int32_[i]);
    } else if (!int64_.empty()) {
      append_number(line, int64_[i]);
    } else if (!text_.empty()) {
      line += csv_field(text_[i]);
    } else if (!std::isnan(float64_[i])) {
      append_number(line, float64_[i]);
    }
  }

 private:
  void label_names(const Reader& reader, bool is_metric) {
    const std::array<std::string, 2> details{is_metric ? "unit" : "category", "domain"};
    for (const std::string& detail : details) header_ += "," + detail;
    label_ = [details, names = reader.read("names")](std::int32_t row) {
      if (row < 0) return std::string(details.size(), ',');
      std::string fields = csv_field(names.text("text")[row]);
      for (const std::string& detail : details) fields += "," + csv_field(names.text(detail)[row]);
      return fields;
    };
  }

  const schema::Column& column_;
  std::string header_;
  std::function<std::string(std::int32_t)> label_;
  Rows<std::string> labels_;
  std::span<const std::int32_t> int32_;
  std::span<const std::int64_t> int64_;
  std::span<const double> float64_;
  std::span<const std::string> text_;
};

bool is_referred_to(const schema::Table& table) {
  return std::ranges::any_of(schema::kTables, [&](const schema::Table& other) {
    return std::ranges::find(other.columns, table.name, &schema::Column::refers_to) !=
           other.columns.end();
  });
}

}  // namespace

void write_csv(const Reader& reader, const Request& request, std::string_view table_name) {
  const schema::Table& table = schema::table(table_name);
  // A cursor does not say which rows it left out, so numbered rows are chosen here.
  const bool is_numbered = is_referred_to(table);
  const bool row_is_rank = table.name == "ranks";
  Selection selection = request.selection;
  std::set<std::int64_t> ranks;
  if (is_numbered && (row_is_rank || table.find("rank") != nullptr)) {
    ranks.insert(selection.ranks.begin(), selection.ranks.end());
    selection.ranks.clear();
  }
  Cursor cursor = reader.scan(table.name, selection);
  const Catalog catalog(reader);
  OutputFile file(request.path, reader.path());
  std::string& text = file.buffer();
  if (is_numbered) text += "row,";
  std::vector<CsvColumn> columns;
  for (const schema::Column& column : table.columns) {
    text += columns.emplace_back(reader, catalog, table, column).header() + ',';
  }
  text.back() = '\n';
  std::int64_t row = 0;
  while (const Table* batch = cursor.next()) {
    for (CsvColumn& column : columns) column.bind(*batch);
    for (std::size_t i = 0; i < batch->rows(); ++i, ++row) {
      if (!ranks.empty() && !ranks.contains(row_is_rank ? row : batch->int32("rank")[i])) continue;
      if (is_numbered) text += std::to_string(row) + ',';
      for (CsvColumn& column : columns) {
        column.append(text, i);
        text += ',';
      }
      text.back() = '\n';
      file.drain();
    }
    request.progress(share_read(cursor));
  }
  file.commit();
}

void write_folded(const Reader& reader, const Request& request) {
  if (reader.rows("samples") == 0) {
    throw std::runtime_error(
        reader.path() +
        " has no call-path samples: record with cpu in the trace option, and keep the timeline");
  }
  const Catalog catalog(reader);
  const Tree stacks(reader, "stacks");
  OutputFile file(request.path, reader.path());
  auto weights = filled_rows<double>(stacks.size());
  Cursor cursor = reader.scan("samples", request.selection);
  while (const Table* batch = cursor.next()) {
    const auto stack = batch->int32("stack");
    const auto weight = batch->int64("weight_ns");
    for (std::size_t i = 0; i < batch->rows(); ++i) weights[stack[i]] += bounded(weight[i]);
    request.progress(share_read(cursor));
  }
  // Sorted, and with equal paths joined, as flame graph tools expect.
  std::map<std::string, double> paths;
  for (std::int32_t row = -1; row < stacks.size(); ++row) {
    if (weights[row] == 0) continue;
    std::string path = catalog.path(stacks, row, '\n');
    std::replace(path.begin(), path.end(), ';', ':');
    std::replace(path.begin(), path.end(), '\n', ';');
    paths[path.empty() ? "[unknown]" : path] += weights[row];
  }
  for (const auto& [path, weight_ns] : paths) {
    file.buffer() += fmt::format("{} {:.0f}\n", path, std::max(weight_ns / 1000, 1.0));
    file.drain();
  }
  file.commit();
}

}  // namespace rankscope::exporting
