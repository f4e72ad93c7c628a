// The text formats: CSV and folded stacks.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "runtime/export/export.hpp"
#include "runtime/export/output.hpp"
#include "runtime/export/replay.hpp"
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
  CsvColumn(const Profile& profile, const schema::Table& table, const schema::Column& column)
      : column_(column), header_(column.name) {
    if (column.name == "file") {
      label_ = [&profile](std::int32_t row) { return csv_field(profile.name_text(row)); };
    } else if (column.name == "site") {
      label_ = [&profile](std::int32_t row) {
        const std::string line = profile.line_text(row);
        return csv_field(profile.name_text(profile.stacks[row].name) + (line.empty() ? "" : " ") +
                         line);
      };
    } else if (column.refers_to == NameRow::kTable) {
      label_names(profile, table.name == MetricRow::kTable);
    } else if (column.refers_to == PhaseRow::kTable && table.name != column.refers_to) {
      label_ = [&profile](std::int32_t row) {
        return csv_field(profile.path(profile.phases, row, '/'));
      };
    } else if (column.refers_to == StackRow::kTable && table.name != column.refers_to) {
      label_ = [&profile](std::int32_t row) {
        return csv_field(profile.path(profile.stacks, row, ';'));
      };
    } else if (column.name == "track") {
      header_ += ",track_label";
      label_ = [&profile](std::int32_t row) {
        return fmt::format("{},{}", row, csv_field(track_label(profile, row)));
      };
    }
    if (label_) labels_ = Rows<std::string>(profile.reader.rows(column.refers_to));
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
  void label_names(const Profile& profile, bool is_metric) {
    header_ += is_metric ? ",unit,domain" : ",category,domain";
    label_ = [&profile, is_metric](std::int32_t row) {
      const Name& name = profile.names[row];
      return fmt::format("{},{},{}", csv_field(profile.name_text(row)),
                         csv_field(is_metric ? name.unit : name.category), csv_field(name.domain));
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

void write_csv(const Profile& profile, const Request& request, std::string_view table_name) {
  const schema::Table& table = schema::table(table_name);
  // A cursor does not say which rows it left out, so numbered rows are chosen here.
  const bool is_numbered = is_referred_to(table);
  const bool row_is_rank = table.name == RankRow::kTable;
  Selection selection = request.selection;
  std::set<std::int64_t> ranks;
  if (is_numbered && (row_is_rank || table.find("rank") != nullptr)) {
    ranks.insert(selection.ranks.begin(), selection.ranks.end());
    selection.ranks.clear();
  }
  Cursor cursor = profile.reader.scan(table.name, selection);
  OutputFile file(request.path, profile.reader.path());
  std::string& text = file.buffer();
  if (is_numbered) text += "row,";
  std::vector<CsvColumn> columns;
  for (const schema::Column& column : table.columns) {
    text += columns.emplace_back(profile, table, column).header() + ',';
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

void write_folded(const Profile& profile, const Request& request, bool with_waits) {
  if (profile.reader.rows(SampleRow::kTable) == 0) {
    throw std::runtime_error(
        profile.reader.path() +
        " has no call-path samples: record with stacks or cpu in the trace option, and keep "
        "the timeline");
  }
  const Tree& stacks = profile.stacks;
  OutputFile file(request.path, profile.reader.path());
  Rows<double> weights(stacks.size());
  Scan<SampleRow> samples(profile.reader, request.selection, request.progress);
  while (const SampleRow* sample = samples.next())
    weights[sample->stack] +=
        bounded(sample->weight_ns) + (with_waits ? bounded(sample->wait_ns) : 0);
  // Sorted, and with equal paths joined, as flame graph tools expect.
  std::map<std::string, double> paths;
  for (std::int32_t row = -1; row < std::ssize(stacks); ++row) {
    if (weights[row] == 0) continue;
    std::string path = profile.path(stacks, row, '\0');  // No name holds a zero.
    std::replace(path.begin(), path.end(), ';', ':');
    std::replace(path.begin(), path.end(), '\0', ';');
    paths[path.empty() ? "[unknown]" : os::printable(path)] += weights[row];
  }
  for (const auto& [path, weight_ns] : paths) {
    file.buffer() += fmt::format("{} {:.0f}\n", path, std::max(weight_ns / 1000, 1.0));
    file.drain();
  }
  file.commit();
}

}  // namespace rankscope::exporting
