#include "rankscope/reader.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <type_traits>

#include "hdf5io/read/stored_table.hpp"

namespace rankscope {
namespace {

using read::guarded;
using read::StoredColumn;

// HDF5's own words for a missing file, a folder or a text file would puzzle a user.
void check_is_hdf5(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw ReadError("cannot open " + path + ": " + std::strerror(errno));
  struct stat status {};
  fstat(descriptor, &status);
  close(descriptor);
  if (S_ISDIR(status.st_mode)) throw ReadError(path + " is a folder, not a rankscope profile");
  if (!S_ISREG(status.st_mode)) throw ReadError(path + " is not a regular file");
  if (status.st_size == 0) throw ReadError(path + " is empty");
  if (H5Fis_hdf5(path.c_str()) == 0) {
    throw ReadError(path + " is not a rankscope profile: it is not an HDF5 file");
  }
}

h5::Handle open_file(const std::string& path) {
  check_is_hdf5(path);
  try {
    return {H5Fopen(path.c_str(), H5F_ACC_RDONLY, h5::file_access()), "open it"};
  } catch (const h5::Error& error) {
    if (std::strstr(error.what(), "truncated") == nullptr) throw;
    throw ReadError(path + " is truncated: it is shorter than its header says; copy it again");
  }
}

RunInfo read_run(hid_t file, const std::string& path) {
  const auto text = [](hid_t object, std::string_view name) {
    return h5::read_text_attribute(object, name).value_or("");
  };
  const auto integer = [](hid_t object, std::string_view name) {
    return h5::read_integer_attribute(object, name).value_or(0);
  };
  const std::int64_t version = integer(file, "format_version");
  if (text(file, "format") != schema::kFormat || version < 1) {
    throw ReadError(path + " is an HDF5 file, but not a rankscope profile");
  }
  if (version > schema::kFormatVersion) {
    throw ReadError(path + " has format_version " + std::to_string(version) +
                    ", and this rankscope reads up to " + std::to_string(schema::kFormatVersion) +
                    ": use a newer rankscope");
  }
  RunInfo run{.format_version = static_cast<std::int32_t>(version),
              .status = text(file, "status"),
              .epoch_unix_ns = integer(file, "epoch_unix_ns"),
              .writers = static_cast<std::int32_t>(integer(file, "writers")),
              .transport = text(file, "transport")};
  if (!h5::exists(file, "run")) return run;
  const h5::Handle group(H5Gopen2(file, "run", H5P_DEFAULT), "open /run");
  run.wall_ns = integer(group, "wall_ns");
  run.restart_count = static_cast<std::int32_t>(integer(group, "restart_count"));
  const std::pair<std::string_view, std::string*> texts[] = {
      {"name", &run.name},         {"command", &run.command}, {"job_id", &run.job_id},
      {"step_id", &run.step_id},   {"outcome", &run.outcome}, {"rank_source", &run.rank_source},
      {"options", &run.options},   {"tags", &run.tags},       {"versions", &run.versions},
      {"hardware", &run.hardware},
  };
  for (const auto& [name, field] : texts) *field = text(group, name);
  return run;
}

// Tools copy a file in the order of its names, and one that is stopped can leave valid HDF5. Any
// one table may be absent, but not both of the last two, nor the windows that a timeline needs.
void check_is_whole(hid_t file, const std::string& path) {
  const bool needs_windows =
      h5::read_integer_attribute(file, "windowed") == 1 && h5::exists(file, "timeline");
  if (h5::exists(file, "windows/start_ns") ||
      (!needs_windows && h5::exists(file, "traffic/source")))
    return;
  throw ReadError(path + " is incomplete: its last tables are missing; copy it again");
}

// The first row of a sorted column that is at or after `time_ns`.
std::int64_t first_row_from(const StoredColumn& column, std::int64_t time_ns) {
  std::int64_t low = 0;
  std::vector<std::int64_t> value;
  for (std::int64_t high = column.rows(); low < high;) {
    const std::int64_t middle = low + (high - low) / 2;
    column.read(middle, 1, value);
    if (value[0] < time_ns) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

struct RowRange {
  std::int64_t first = 0, end = 0;
};

// The blocks of /timeline, below `end_row`, that hold an event reaching `from_ns`.
std::vector<RowRange> blocks_reaching(const Reader& reader, std::int64_t from_ns,
                                      std::int64_t end_row) {
  const Table index = reader.read("timeline_index");
  if (index.rows() == 0 || !reader.has_column("timeline_index", "block_end_ns"))
    return {{0, end_row}};
  const auto ends = index.int64("block_end_ns");
  const auto firsts = index.int64("row");
  std::vector<RowRange> ranges;
  for (std::size_t block = 0; block < index.rows(); ++block) {
    const std::int64_t first = std::max<std::int64_t>(firsts[block], 0);
    const std::int64_t end =
        std::min(block + 1 < index.rows() ? firsts[block + 1] : end_row, end_row);
    if (ends[block] < from_ns || first >= end) continue;
    if (ranges.empty() || ranges.back().end != first) ranges.push_back({first, first});
    ranges.back().end = end;
  }
  return ranges;
}

bool has_cycle(std::span<const std::int32_t> parents) {
  // Each walk marks its rows with its own number, and stops at the marks of an earlier one.
  std::vector<std::size_t> walks(parents.size());
  for (std::size_t walk = 1; walk <= parents.size(); ++walk) {
    auto row = static_cast<std::int32_t>(walk - 1);
    for (; row >= 0 && walks[row] == 0; row = parents[row]) walks[row] = walk;
    if (row >= 0 && walks[row] == walk) return true;
  }
  return false;
}

}  // namespace

template <typename Value>
std::span<const Value> Table::values(std::string_view column) const {
  for (const Column& candidate : columns_) {
    if (candidate.name != column) continue;
    if (const auto* found = std::get_if<std::vector<Value>>(&candidate.values)) return *found;
    throw std::invalid_argument("column " + std::string(column) + " has another type");
  }
  throw std::invalid_argument("column " + std::string(column) + " was not selected");
}

std::span<const std::int32_t> Table::int32(std::string_view column) const {
  return values<std::int32_t>(column);
}
std::span<const std::int64_t> Table::int64(std::string_view column) const {
  return values<std::int64_t>(column);
}
std::span<const double> Table::float64(std::string_view column) const {
  return values<double>(column);
}
std::span<const std::string> Table::text(std::string_view column) const {
  return values<std::string>(column);
}

struct Reader::File {
  h5::Handle handle;
  std::map<std::string_view, std::int64_t> rows;

  [[nodiscard]] StoredColumn open(const schema::Table& table, std::string_view name) const {
    const schema::Column& column = schema::column(table, name);
    return {handle, table, column, column.refers_to.empty() ? 0 : rows.at(column.refers_to)};
  }
};

struct Cursor::State {
  std::string path;
  const schema::Table* table = nullptr;
  Selection selection;  // its ranks sorted
  bool by_time = false;
  std::vector<StoredColumn> stored;  // parallel to batch.columns_
  Table batch;
  std::vector<std::uint32_t> kept;
  std::vector<RowRange> unread;  // last first
  std::int64_t rows_read = 0, rows_to_read = 0;

  void add(StoredColumn column) {
    const schema::Column& declared = column.declaration();
    for (const StoredColumn& earlier : stored) {
      if (earlier.declaration().name == declared.name) return;
    }
    auto& values = batch.columns_.emplace_back(Table::Column{declared.name}).values;
    if (declared.type == schema::Type::kInt64) values.emplace<std::vector<std::int64_t>>();
    if (declared.type == schema::Type::kFloat64) values.emplace<std::vector<double>>();
    if (declared.type == schema::Type::kText) values.emplace<std::vector<std::string>>();
    stored.push_back(std::move(column));
  }

  // The columns that the selection tests: where a row starts and ends, and whose it is.
  [[nodiscard]] std::string_view end_column() const {
    if (table->name == "timeline") return "duration_ns";
    return table->name == "messages" ? "recv_ns" : table->time_column;
  }
  [[nodiscard]] std::pair<std::string_view, std::string_view> rank_columns() const {
    if (table->find("source") != nullptr) return {"source", "dest"};
    return {"rank", "rank"};
  }

  void load(std::int64_t first, std::size_t count) {
    for (std::size_t index = 0; index < stored.size(); ++index) {
      ++read::activity.steps;
      std::visit([&](auto& values) { stored[index].read(first, count, values); },
                 batch.columns_[index].values);
    }
    batch.rows_ = count;
    rows_read += static_cast<std::int64_t>(count);
  }

  void drop_outside_window() {
    const auto starts = batch.int64(table->time_column);
    const auto ends = batch.int64(end_column());
    const bool is_duration = end_column() == "duration_ns";
    std::erase_if(kept, [&](std::uint32_t row) {
      const std::int64_t end = is_duration ? starts[row] + ends[row] : ends[row];
      return starts[row] >= selection.to_ns ||
             (starts[row] < selection.from_ns && end <= selection.from_ns);
    });
  }

  void drop_other_ranks() {
    const auto first = batch.int32(rank_columns().first);
    const auto second = batch.int32(rank_columns().second);
    const auto wanted = [&](std::int32_t rank) {
      return std::binary_search(selection.ranks.begin(), selection.ranks.end(), rank);
    };
    std::erase_if(kept, [&](std::uint32_t row) {
      return !wanted(first[row]) && (second[row] == first[row] || !wanted(second[row]));
    });
  }

  void filter() {
    if (!by_time && selection.ranks.empty()) return;
    kept.resize(batch.rows_);
    for (std::uint32_t row = 0; row < kept.size(); ++row) kept[row] = row;
    if (by_time) drop_outside_window();
    if (!selection.ranks.empty()) drop_other_ranks();
    if (kept.size() == batch.rows_) return;
    for (Table::Column& column : batch.columns_) {
      std::visit(
          [&](auto& values) {
            for (std::size_t row = 0; row < kept.size(); ++row) values[row] = values[kept[row]];
            values.resize(kept.size());
          },
          column.values);
    }
    batch.rows_ = kept.size();
  }
};

Cursor::Cursor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Cursor::Cursor(Cursor&&) noexcept = default;
Cursor& Cursor::operator=(Cursor&&) noexcept = default;
Cursor::~Cursor() = default;

std::int64_t Cursor::rows_read() const { return state_->rows_read; }
std::int64_t Cursor::rows_to_read() const { return state_->rows_to_read; }

const Table* Cursor::next() {
  State& state = *state_;
  return guarded(state.path, [&]() -> const Table* {
    const auto most = static_cast<std::int64_t>(
        std::clamp<std::size_t>(state.selection.batch_rows, 1, std::size_t{1} << 31));
    while (!state.unread.empty()) {
      RowRange& range = state.unread.back();
      // Ending on a multiple of the batch size keeps batches in step with the file's chunks.
      const std::int64_t count = std::min(most - range.first % most, range.end - range.first);
      state.load(range.first, count);
      range.first += count;
      if (range.first == range.end) state.unread.pop_back();
      state.filter();
      if (state.batch.rows() > 0) return &state.batch;
    }
    return nullptr;
  });
}

Reader::Reader(const std::string& path) : path_(path) {
  h5::silence_errors();
  guarded(path, [&] {
    auto file = std::make_shared<File>(File{open_file(path)});
    run_ = read_run(file->handle, path);
    check_is_whole(file->handle, path);
    for (const schema::Table& table : schema::kTables) {
      file->rows[table.name] = read::count_rows(file->handle, table);
    }
    file_ = std::move(file);
  });
}

std::int64_t Reader::rows(std::string_view table) const {
  return file_->rows.at(schema::table(table).name);
}

bool Reader::has_column(std::string_view table, std::string_view column) const {
  return guarded(path_, [&] { return file_->open(schema::table(table), column).present(); });
}

Table Reader::read(std::string_view table, std::vector<std::string> columns) const {
  const bool with_parent =
      schema::table(table).find("parent") != nullptr &&
      (columns.empty() || std::find(columns.begin(), columns.end(), "parent") != columns.end());
  const Cursor cursor = scan(table, {.columns = std::move(columns)});
  Cursor::State& state = *cursor.state_;
  guarded(path_, [&] {
    state.load(0, state.rows_to_read);
    if (with_parent && has_cycle(state.batch.int32("parent"))) {
      throw h5::Error("/" + std::string(table) + "/parent holds a cycle");
    }
  });
  return std::move(state.batch);
}

Cursor Reader::scan(std::string_view table_name, const Selection& selection) const {
  const schema::Table& table = schema::table(table_name);
  const Selection everything;
  auto state = std::make_unique<Cursor::State>(Cursor::State{
      .path = path_,
      .table = &table,
      .selection = selection,
      .by_time = selection.from_ns != everything.from_ns || selection.to_ns != everything.to_ns,
      .unread = {{0, rows(table_name)}}});
  if (state->by_time && table.time_column.empty()) {
    throw std::invalid_argument("/" + std::string(table_name) + " cannot be read by time");
  }
  std::sort(state->selection.ranks.begin(), state->selection.ranks.end());

  std::vector<std::string_view> names(selection.columns.begin(), selection.columns.end());
  if (names.empty()) {
    for (const schema::Column& column : table.columns) names.push_back(column.name);
  }
  if (state->by_time) names.insert(names.end(), {table.time_column, state->end_column()});
  if (!selection.ranks.empty()) {
    names.insert(names.end(), {state->rank_columns().first, state->rank_columns().second});
  }
  guarded(path_, [&] {
    for (const std::string_view name : names) state->add(file_->open(table, name));
    if (!state->by_time || !table.sorted) return;
    const StoredColumn times = file_->open(table, table.time_column);
    const std::int64_t end_row = first_row_from(times, selection.to_ns);
    if (table_name == "timeline") {
      state->unread = blocks_reaching(*this, selection.from_ns, end_row);
    } else {
      state->unread = {{std::min(first_row_from(times, selection.from_ns), end_row), end_row}};
    }
  });
  std::reverse(state->unread.begin(), state->unread.end());
  for (const RowRange& range : state->unread) state->rows_to_read += range.end - range.first;
  return Cursor(std::move(state));
}

}  // namespace rankscope
