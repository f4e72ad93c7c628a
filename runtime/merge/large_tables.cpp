#include "runtime/merge/large_tables.hpp"

#include <fcntl.h>

#include <bit>
#include <optional>

#include "hdf5io/write/parallel_file.hpp"
#include "runtime/merge/distributed_sort.hpp"
#include "runtime/merge/file_system.hpp"
#include "runtime/merge/matcher.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/spool/archive.hpp"
#include "runtime/spool/reader.hpp"

namespace rankscope::merge {
namespace {

// In HDF5 1.10 every writer indexes every chunk, so more of them stop helping.
constexpr int kMaxReceivers = 64;
constexpr std::int64_t kEventsPerReceiver = 1 << 18;
constexpr std::int64_t kMinChunkRows = 1 << 10;
constexpr std::int64_t kMaxChunkRows = 1 << 16;
constexpr std::int64_t kMaxSliceRows = 1 << 17;
// What MPI, HDF5 and the catalogs take before any row is held.
constexpr std::int64_t kReservedBytes = 48 << 20;
constexpr std::int64_t kMinWorkingBytes = 1 << 20;
constexpr double kSecondsBetweenAgreements = 0.5;

// ROMIO reads what precedes a colon as a driver, and OMPIO overruns a buffer on a long name. The
// folder's name does not count, since writers open the file from inside it.
bool mpi_io_can_open(const std::string& name) {
  return name.size() <= 200 && name.find(':') == std::string::npos;
}

// A tile at a time, so that each row is fetched from memory once for all its columns.
template <typename Row, typename Sorted>
void transpose(const sort::Ordering<Sorted>& rows, write::Batch& batch) {
  std::array<Row, 128> tile;
  batch.clear();
  for (std::size_t first = 0; first < rows.size(); first += tile.size()) {
    const std::size_t count = std::min(tile.size(), rows.size() - first);
    for (std::size_t at = 0; at < count; ++at) {
      if constexpr (std::is_same_v<Sorted, PlainRow>) {
        tile[at] = rows[first + at].template as<Row>();
      } else {
        tile[at] = rows[first + at].row();
      }
    }
    batch.append(std::span<const Row>(tile.data(), count));
  }
}

class LargeTables {
 public:
  LargeTables(WriterGroup& group, Console& console, const Workload& work)
      : group_(group),
        console_(console),
        work_(work),
        working_bytes_(std::max(work.memory - kReservedBytes, kMinWorkingBytes)) {
    os::list_folder(work.path.parent_path());  // NFS caches absent names.
    receivers_.count = most_hdf5_writers(group, work.events);
    const bool objects = receivers_.mine(group) >= 0 &&
                         !(mpi_io_can_open(work.path.filename()) && may_share_writes(work.path));
    if (group.sum(objects ? 1 : 0) > 0) receivers_.count = 1;
    written_.writers = receivers_.count;
    written_.rows_understood.resize(work.node_count);
  }

  Written write() {
    open_file();
    console_.begin_stage(1, 3);
    write_totals();
    write_stream<spool::Metric, MetricRow>(false);
    write_stream<spool::Sample, SampleRow>(true);
    write_events();
    group_.together([&] {
      if (file_) file_->close();
    });
    group_.sum(written_.rows_understood);
    gather_index();
    return std::move(written_);
  }

 private:
  template <typename Row>
  [[nodiscard]] sort::Sorter<Row> sorter(int sixteenths_of_memory) const {
    return {work_.scratch_folders,
            static_cast<std::size_t>(working_bytes_ * sixteenths_of_memory / 16)};
  }

  void open_file() {
    MPI_Comm comm = group_.subset(receivers_.mine(group_) >= 0);
    group_.together([&] {
      if (comm == MPI_COMM_NULL) return;
      const std::filesystem::path folder = work_.path.parent_path();
      if (!os::open_file(work_.path, O_WRONLY) || chdir(folder.c_str()) != 0) {
        os::throw_errno(os::host_name() + " cannot reach " + work_.path.string());
      }
    });
    group_.together([&] {
      if (comm != MPI_COMM_NULL) file_.emplace(comm, work_.path.filename());
    });
  }

  // Runs each writer's own steps until all say they are finished. They meet twice a second, so that
  // a failure ends them soon, and progress shows whichever of them is slowest.
  void in_step(const std::function<bool()>& step, const std::function<double()>& fraction) {
    for (bool finished = false;;) {
      group_.together([&] {
        const double until = MPI_Wtime() + kSecondsBetweenAgreements;
        while (!finished && MPI_Wtime() < until) finished = step();
      });
      if (group_.sum(finished ? 0 : 1) == 0) return;
      console_.progress(fraction());
    }
  }

  // Calls take(stored, translated, block number, cut) for each sound row of this writer's blocks.
  template <typename Stored, typename Row, typename Take>
  void read_spools(Take take) {
    auto next_partition = work_.partitions.begin();
    const MappedPartition* current = nullptr;
    std::optional<spool::Blocks> blocks;
    std::uint32_t number = 0;
    std::vector<Stored> stored;
    std::int64_t rows_read = 0;
    const auto step = [&] {
      if (!blocks || !blocks->next()) {
        if (next_partition == work_.partitions.end()) return true;
        current = &*next_partition++;
        blocks.emplace(current->partition.folder, spool::Layout<Stored>::kStream);
        number = 0;
        return false;
      }
      if (!current->partition.has_block(number++)) return false;
      blocks->read(stored);
      Translator translate(current->mapping, work_.members);
      std::int64_t understood = 0;
      Row row;
      for (const Stored& each : stored) {
        if (!translate(each, row)) continue;
        ++understood;
        take(each, row, number, current->mapping.cut);
      }
      written_.rows_understood[current->mapping.node] += understood;
      rows_read += blocks->header().rows;
      return false;
    };
    in_step(step, [&] {
      return static_cast<double>(group_.sum(rows_read)) / static_cast<double>(work_.events + 1);
    });
  }

  template <typename Row>
  SliceSizes prepare(sort::Sorter<Row>& rows) {
    const std::int64_t total = group_.sum(rows.rows());
    if (total > 0) in_step([&] { return rows.prepare(); }, [] { return 0.0; });
    const auto fitting = [&](std::uint64_t rows, std::int64_t most) {
      return std::clamp(static_cast<std::int64_t>(std::bit_floor(rows)), kMinChunkRows, most);
    };
    // Half the memory; beside the rows are their columns, and a chunk's copies inside HDF5.
    const std::int64_t slice =
        fitting(working_bytes_ / 2 / (DistributedSort<Row>::kBytesPerSliceRow + sizeof(Row)),
                kMaxSliceRows);
    return {total, fitting(total / receivers_.count, std::min(slice, kMaxChunkRows)), slice};
  }

  // Gives how many rows the table has. `visit` sees each of this writer's slices.
  template <typename Row, typename Sorted>
  std::int64_t write_table(
      sort::Sorter<Sorted>& rows,
      const std::function<void(const DistributedSort<Sorted>&, std::int64_t)>& visit = {}) {
    const SliceSizes sizes = prepare(rows);
    if (sizes.total_rows == 0) return 0;
    write::Batch batch(h5::binding_of<Row>());
    group_.together([&] {
      if (file_) file_->begin_table(batch, sizes.total_rows, sizes.chunk_rows, optional_columns_);
    });
    for (DistributedSort<Sorted> sorted(group_, rows, receivers_, sizes); sorted.next();) {
      group_.together([&] {
        transpose<Row>(sorted.rows(), batch);
        if (visit) visit(sorted, sizes.chunk_rows);
      });
      group_.together([&] {
        if (file_) file_->write(sorted.first_row(), batch);
      });
      console_.progress(sorted.fraction_done());
    }
    return sizes.total_rows;
  }

  void write_totals() {
    auto summary = sorter<PlainRow>(2);
    auto traffic = sorter<PlainRow>(2);
    auto io = sorter<PlainRow>(2);
    auto regions = sorter<PlainRow>(2);
    auto next = work_.partitions.begin();
    const auto step = [&] {
      if (next == work_.partitions.end()) return true;
      const auto& [partition, mapping] = *next++;
      if (!partition.leads()) return false;
      const spool::Catalog catalog = spool::read_checkpoint(partition.folder).catalog;
      for (const SummaryRow& row : summary_of(catalog, mapping)) summary.add(PlainRow::of(row));
      for (const TrafficRow& row : traffic_of(catalog, mapping)) traffic.add(PlainRow::of(row));
      for (const IoRow& row : io_of(catalog, mapping)) io.add(PlainRow::of(row));
      for (const RegionRow& row : regions_of(catalog, mapping)) regions.add(PlainRow::of(row));
      return false;
    };
    in_step(step, [] { return 0.0; });
    write_table<SummaryRow>(summary);
    write_table<TrafficRow>(traffic);
    write_table<IoRow>(io);
    write_table<RegionRow>(regions);
  }

  template <typename Stored, typename Row>
  void write_stream(bool windowed) {
    auto rows = sorter<PlainRow>(8);
    read_spools<Stored, Row>(
        [&](const Stored& stored, const Row& row, std::uint32_t, const Cut& cut) {
          // A launcher is sampled as a rank until the real ones appear. Its rows would pass for
          // the node's.
          if constexpr (std::is_same_v<Stored, spool::Metric>) {
            if (stored.process != kNone && row.rank == kNone) return;
          }
          if (!windowed || cut.keeps(row.time_ns, row.time_ns)) rows.add(PlainRow::of(row));
        });
    write_table<Row>(rows);
  }

  void write_events() {
    auto unpaired = sorter<MessageEnd>(1);
    auto messages = sorter<SortedMessage>(2);
    Matcher matcher(unpaired, messages);
    write_timeline(matcher);

    console_.begin_stage(80, 85);
    group_.together([&] { matcher.flush(); });
    const SliceSizes sizes = prepare(unpaired);
    // Nothing is written here, so every writer can take a slice.
    const Receivers pairers{std::min(group_.size(), kMaxReceivers)};
    for (DistributedSort<MessageEnd> sorted(group_, unpaired, pairers, sizes); sorted.next();) {
      matcher.pair_sorted(group_, sorted.rows());
      console_.progress(sorted.fraction_done());
    }
    group_.agree();

    console_.begin_stage(85, 99);
    const std::int64_t matched = write_table<MessageRow>(messages);
    written_.unmatched_sends = group_.sum(matcher.sends()) - matched;
    written_.unmatched_receives = group_.sum(matcher.receives()) - matched;
  }

  void write_timeline(Matcher& matcher) {
    console_.begin_stage(3, 25);
    auto rows = sorter<SortedEvent>(5);
    std::array<std::int64_t, 3> optional_cells{};
    read_spools<spool::Event, SortedEvent>(
        [&](const spool::Event& event, SortedEvent& row, std::uint32_t block, const Cut& cut) {
          if ((event.flags & spool::kMessageOnly) == 0 &&
              cut.keeps(row.start_ns, row.start_ns + row.duration_ns)) {
            row.block = block;
            rows.add(row);
            optional_cells[0] += row.kernel_config() != kNone ? 1 : 0;
            optional_cells[1] += std::isnan(row.payload) ? 0 : 1;
            optional_cells[2] += row.site() != kNone ? 1 : 0;
            return;
          }
          if ((event.flags & spool::kMessageOnly) == 0 &&
              cut.is_in_gap(row.start_ns, row.start_ns + row.duration_ns)) {
            ++written_.events_in_gap;
          }
          if (row.role != spool::MessageRole::kNeither &&
              cut.keeps(row.start_ns, spool::Layout<spool::Event>::end_ns(row))) {
            matcher.add(row);
          }
        });
    group_.sum(optional_cells);
    written_.events_in_gap = group_.sum(written_.events_in_gap);
    const auto optional =
        h5::columns(&EventRow::kernel_config, &EventRow::payload, &EventRow::site);
    for (const int column : {0, 1, 2}) {
      if (optional_cells[column] > 0) optional_columns_.push_back(optional[column]);
    }

    console_.begin_stage(25, 80);
    written_.events =
        write_table<EventRow, SortedEvent>(rows, [&](const auto& sorted, std::int64_t chunk_rows) {
          const sort::Ordering<SortedEvent>& slice = sorted.rows();
          for (std::size_t first = 0; first < slice.size(); first += chunk_rows) {
            TimelineIndexRow block{.row = sorted.first_row() + static_cast<std::int64_t>(first),
                                   .start_ns = slice[first].start_ns,
                                   .block_end_ns = slice[first].start_ns};
            for (std::size_t at = first; at < std::min(slice.size(), first + chunk_rows); ++at) {
              const SortedEvent& row = slice[at];
              block.block_end_ns = std::max(block.block_end_ns, row.start_ns + row.duration_ns);
              if (row.role != spool::MessageRole::kNeither) matcher.add(row);
            }
            index_.push_back(block);
          }
        });
  }

  void gather_index() {
    std::vector<TimelineIndexRow>& blocks = written_.index;
    for (const std::string& bytes : group_.gather(spool::pack(index_))) {
      const auto theirs = spool::unpack<std::vector<TimelineIndexRow>>(bytes);
      blocks.insert(blocks.end(), theirs.begin(), theirs.end());
    }
    std::ranges::sort(blocks, {}, &TimelineIndexRow::row);
    std::int64_t max_end_ns = std::numeric_limits<std::int64_t>::min();
    for (TimelineIndexRow& block : blocks)
      block.max_end_ns = max_end_ns = std::max(max_end_ns, block.block_end_ns);
  }

  WriterGroup& group_;
  Console& console_;
  const Workload& work_;
  std::int64_t working_bytes_;
  Receivers receivers_;
  std::optional<write::ParallelFile> file_;  // on receivers only
  std::vector<std::string> optional_columns_;
  std::vector<TimelineIndexRow> index_;
  Written written_;
};

}  // namespace

int most_hdf5_writers(const WriterGroup& group, std::int64_t events) {
  if (!write::kHdf5CanShareWrites) return 1;
  const std::int64_t wanted = std::max<std::int64_t>(2, events / kEventsPerReceiver);
  return static_cast<int>(std::min<std::int64_t>({wanted, group.size(), kMaxReceivers}));
}

Written write_large_tables(WriterGroup& group, Console& console, const Workload& work) {
  LargeTables tables(group, console, work);
  try {
    return tables.write();
  } catch (const std::exception& error) {
    group.abort(
        error.what());  // Before unwinding closes the file, which would wait for the others.
  }
}

}  // namespace rankscope::merge
