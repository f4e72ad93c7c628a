// An Nsight Systems export. Its tables and columns vary by release and by what was traced, so each
// is looked for by name.
#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <memory>

#include "runtime/drain/gpu/names.hpp"
#include "runtime/drain/nvtx/counters.hpp"
#include "runtime/import/readers.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

// The rows of one table. A column that it lacks reads as null.
class Rows {
 public:
  Rows(sqlite3* database, const std::string& table, const std::vector<std::string_view>& columns)
      : database_(database) {
    sqlite3_stmt* statement = nullptr;
    if (sqlite3_table_column_metadata(database, nullptr, table.c_str(), nullptr, nullptr, nullptr,
                                      nullptr, nullptr, nullptr) != SQLITE_OK)
      return;
    std::vector<std::string> chosen;
    for (const std::string_view column : columns) {
      const bool exists = sqlite3_table_column_metadata(
                              database, nullptr, table.c_str(), std::string(column).c_str(),
                              nullptr, nullptr, nullptr, nullptr, nullptr) == SQLITE_OK;
      chosen.push_back(exists ? fmt::format("[{}]", column) : "NULL");
    }
    const std::string query = fmt::format("SELECT {} FROM [{}]", os::joined(chosen, ", "), table);
    sqlite3_prepare_v2(database, query.c_str(), -1, &statement, nullptr);
    statement_.reset(statement);
    if (statement == nullptr) refuse();
  }

  bool next() {
    const int result = statement_ ? sqlite3_step(statement_.get()) : SQLITE_DONE;
    if (result != SQLITE_ROW && result != SQLITE_DONE) refuse();
    return result == SQLITE_ROW;
  }
  [[nodiscard]] bool has(int column) const {
    return sqlite3_column_type(statement_.get(), column) != SQLITE_NULL;
  }
  std::int64_t operator[](int column) const {
    return has(column) ? sqlite3_column_int64(statement_.get(), column) : kNone;
  }
  [[nodiscard]] int small(int column) const { return static_cast<int>((*this)[column]); }
  [[nodiscard]] double real(int column) const {
    return sqlite3_column_double(statement_.get(), column);
  }
  [[nodiscard]] std::string_view text(int column) const {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column));
    return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
  }

 private:
  [[noreturn]] void refuse() const {
    throw std::runtime_error(
        fmt::format("it is cut short or damaged: {}", sqlite3_errmsg(database_)));
  }

  sqlite3* database_;
  std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> statement_{nullptr, sqlite3_finalize};
};

class NsightExport {
 public:
  NsightExport(sqlite3* database, Traces& traces, Trace& trace, const os::Progress& progress)
      : database_(database), traces_(traces), trace_(trace), progress_(progress) {
    sqlite3_stmt* statement = nullptr;
    sqlite3_prepare_v2(database, "SELECT value FROM StringIds WHERE id = ?", -1, &statement,
                       nullptr);
    string_query_.reset(statement);
  }

  void read() {
    read_kernels();
    read_copies();
    read_calls();
    read_payload_schemas();
    read_ranges();
    read_processes();
    read_devices();
    read_run();
    for (const char* table :
         {"MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS",
          "OSRT_API", "COMPOSITE_EVENTS", "GPU_METRICS", "CUBLAS_EVENTS", "CUDNN_EVENTS"}) {
      for (Rows rows = table_of(table, {"rowid"}); rows.next();) ++trace_.left_out[table];
    }
  }

 private:
  static constexpr int kIdBits = 24;
  static constexpr std::int64_t kIdMask = (1 << kIdBits) - 1;

  Rows table_of(const char* name, const std::vector<std::string_view>& columns) {
    return {database_, name, columns};
  }

  std::string string_of(std::int64_t id) {
    sqlite3_reset(string_query_.get());
    sqlite3_bind_int64(string_query_.get(), 1, id);
    if (sqlite3_step(string_query_.get()) != SQLITE_ROW) return "";
    const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(string_query_.get(), 0));
    return text != nullptr ? text : "";
  }

  int name_of(wire::GpuCategory category, std::int64_t id) {
    const auto [entry, is_new] = names_.try_emplace({category, id});
    if (is_new) {
      const NameRow name = drain::gpu_name(category, string_of(id));
      entry->second =
          traces_.name(Category::parse(name.category).value_or(Category("kernel")), name.text);
    }
    return entry->second;
  }

  // A global id holds the process's id above the thread's.
  int process_of(std::int64_t global_id) {
    const int pid = static_cast<int>(global_id >> kIdBits & kIdMask);
    const auto [entry, is_new] = processes_.try_emplace(pid, trace_.processes.size());
    if (is_new) trace_.processes.push_back({.is_rank = false, .pid = pid});
    return entry->second;
  }
  TracedProcess* known_process(std::int64_t pid) {
    const auto found = processes_.find(static_cast<int>(pid & kIdMask));
    return found == processes_.end() ? nullptr : &trace_.processes[found->second];
  }

  // The first columns are start, end, a global id and correlationId.
  Item item_of(const Rows& row, Item::Kind kind) {
    constexpr std::int64_t kRowsBetweenSigns = 1 << 16;
    if (++rows_ % kRowsBetweenSigns == 0) progress_(0);
    const std::int64_t end_ns = row.has(1) ? row[1] : row[0];
    return {.start_ns = row[0],
            .duration_ns = static_cast<std::int64_t>(1UL * end_ns - 1UL * row[0]),
            .thread = row[2] & kIdMask,
            .correlation = row[3],
            .process = process_of(row[2]),
            .kind = kind};
  }

  template <typename Describe>
  void read_work(const char* table, std::vector<std::string_view> columns,
                 const Describe& describe) {
    columns.insert(columns.begin(),
                   {"start", "end", "globalPid", "correlationId", "deviceId", "streamId"});
    for (Rows row = table_of(table, columns); row.next();) {
      Item item = item_of(row, Item::kWork);
      item.device = row.small(4);
      item.thread = row[5];
      describe(row, item);
      TracedProcess& process = trace_.processes[item.process];
      process.is_rank = true;
      process.gpus.try_emplace(item.device);
      traces_.add(item);
    }
  }

  void read_kernels() {
    read_work(
        "CUPTI_ACTIVITY_KIND_KERNEL",
        {"demangledName", "shortName", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ",
         "registersPerThread", "staticSharedMemory", "dynamicSharedMemory", "graphId"},
        [&](const Rows& row, Item& item) {
          item.name = name_of(wire::GpuCategory::kKernel, row[row.has(6) ? 6 : 7]);
          item.kernel_config =
              traces_.tables().kernel_config({{row.small(8), row.small(9), row.small(10)},
                                              {row.small(11), row.small(12), row.small(13)},
                                              row.small(14),
                                              row[15],
                                              row[16],
                                              row[17] > 0 ? row[17] : kNone});
        });
    // By default Nsight times a graph as a whole.
    read_work("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", {}, [&](const Rows& /*row*/, Item& item) {
      item.name = traces_.name("kernel", "(CUDA graph)");
    });
  }

  void read_copies() {
    constexpr const char* kKinds[] = {
        "",      " HtoD",           " DtoH",           " HtoA",          " AtoH",
        " AtoA", " AtoD",           " DtoA",           " DtoD",          " HtoH",
        " PtoP", " HtoD (managed)", " DtoH (managed)", " DtoD (managed)"};
    read_work(
        "CUPTI_ACTIVITY_KIND_MEMCPY", {"bytes", "copyKind"}, [&](const Rows& row, Item& item) {
          item.bytes = row[6];
          item.name =
              traces_.name("memcpy", std::string("Memcpy") +
                                         kKinds[1UL * row[7] < std::size(kKinds) ? row[7] : 0]);
        });
    read_work("CUPTI_ACTIVITY_KIND_MEMSET", {"bytes"}, [&](const Rows& row, Item& item) {
      item.bytes = row[6];
      item.name = traces_.name("memset", "Memset");
    });
  }

  void read_calls() {
    for (Rows row = table_of("CUPTI_ACTIVITY_KIND_RUNTIME",
                             {"start", "end", "globalTid", "correlationId", "nameId"});
         row.next();) {
      Item item = item_of(row, Item::kNested);
      item.name = name_of(wire::GpuCategory::kRuntimeCall, row[4]);
      traces_.add(item);
    }
    constexpr const char* kWaits[] = {"Sync", "Event sync", "Stream wait event", "Stream sync",
                                      "Context sync"};
    for (Rows row = table_of("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
                             {"start", "end", "globalPid", "correlationId", "syncType"});
         row.next();) {
      Item item = item_of(row, Item::kEffect);
      item.thread = kNone;
      item.name = traces_.name("sync", kWaits[1UL * row[4] < std::size(kWaits) ? row[4] : 0]);
      traces_.add(item);
    }
  }

  void read_payload_schemas() {
    for (Rows row =
             table_of("NVTX_PAYLOAD_SCHEMA_ENTRIES", {"domainId", "schemaId", "name", "offset"});
         row.next();)
      offsets_[{row[0], row[1]}][std::string(row.text(2))] = std::max<std::int64_t>(row[3], 0);
  }

  // An export made with --include-blobs has each payload behind its domain, its schema and two
  // sizes.
  int nccl_details(std::string_view blob) {
    constexpr std::size_t kSchemaOffset = 8, kHeaderBytes = 32;
    const auto load = [&](std::size_t offset, auto& value) {
      if (offset <= blob.size() && sizeof value <= blob.size() - offset)
        std::memcpy(&value, &blob[offset], sizeof value);
    };
    std::uint32_t domain = 0;
    std::uint32_t schema = 0;
    load(0, domain);
    load(kSchemaOffset, schema);
    const auto entries = offsets_.find({domain, schema});
    if (entries == offsets_.end()) return kNone;
    wire::NvtxDetails details;
    const auto read = [&](const char* entry, auto& value) {
      if (const auto found = entries->second.find(entry); found != entries->second.end())
        load(kHeaderBytes + found->second, value);
    };
    read("NCCL communicator ID", details.comm);
    read("Message size [bytes]", details.bytes);
    read("Peer rank", details.peer);
    read("Root", details.root);
    read("Rank", details.comm_rank);
    read("No. of ranks", details.comm_size);
    read("No. of devices", details.local_devices);
    read("Key", details.split_key);
    // Most calls repeat an earlier one.
    const auto [entry, is_new] =
        details_.try_emplace(std::string(reinterpret_cast<const char*>(&details), sizeof details),
                             trace_.nccl_details.size());
    if (is_new) trace_.nccl_details.push_back(details);
    return entry->second;
  }

  void read_ranges() {
    constexpr int kMark = 34, kPushPop = 59, kStartEnd = 60, kDomain = 75;
    const std::vector<std::string_view> columns{
        "start",  "end",      "globalTid",  "correlationId", "eventType",   "text",
        "textId", "domainId", "binaryData", "int64Value",    "uint64Value", "doubleValue"};
    const auto text_of = [&](const Rows& row) {
      return row.has(5) ? std::string(row.text(5)) : string_of(row[6]);
    };
    std::map<std::pair<std::int64_t, std::int64_t>, std::string> domains;  // by process and number
    for (Rows row = table_of("NVTX_EVENTS", columns); row.next();) {
      if (row[4] == kDomain) domains[{row[2] >> kIdBits, row[7]}] = text_of(row);
    }
    for (Rows row = table_of("NVTX_EVENTS", columns); row.next();) {
      if (row.has(4) && row[4] != kMark && row[4] != kPushPop && row[4] != kStartEnd) continue;
      Item item = item_of(row, row[4] == kStartEnd || !row.has(1) ? Item::kApart : Item::kRange);
      for (const int column : {9, 10, 11}) {
        if (row.has(column)) item.payload = row.real(column);
      }
      const std::string whole = text_of(row);
      const std::string_view text = drain::without_counters(whole, item.payload);
      // An export of part of a run lacks the domains' names.
      std::string& domain = domains[{row[2] >> kIdBits, row[7]}];
      if (domain.empty() && row[7] > 0 && text.starts_with("nccl")) domain = "NCCL";
      item.name =
          traces_.name(domain == "NCCL" ? Category("nccl") : Category("nvtx"), text, domain);
      if (domain == "NCCL" && row.has(8)) item.details = nccl_details(row.text(8));
      traces_.add(item);
    }
  }

  void read_processes() {
    for (Rows row = table_of("PROCESSES", {"pid", "name"}); row.next();) {
      if (TracedProcess* process = known_process(row[0])) process->command = row.text(1);
    }
    for (Rows row = table_of("ThreadNames", {"globalTid", "nameId"}); row.next();) {
      if (TracedProcess* process = known_process(row[0] >> kIdBits))
        process->thread_names[row[0] & kIdMask] = string_of(row[1]);
    }
    for (Rows row = table_of("MPI_RANKS", {"globalTid", "rank"}); row.next();) {
      TracedProcess* process = known_process(row[0] >> kIdBits);
      if (process == nullptr) continue;
      process->rank = std::max(row.small(1), kNone);
      process->is_rank = true;
    }
    if (std::ranges::none_of(trace_.processes, &TracedProcess::is_rank)) {
      for (TracedProcess& process : trace_.processes) process.is_rank = true;
    }
  }

  void read_devices() {
    std::map<std::int64_t, GpuRow> gpus;
    for (Rows row = table_of("TARGET_INFO_GPU", {"id", "uuid", "busLocation", "name"});
         row.next();) {
      const std::string uuid(row.text(1));
      gpus[row[0]] = {.uuid = uuid.empty() || uuid.starts_with("GPU-") ? uuid : "GPU-" + uuid,
                      .pci = os::lower_case(row.text(2)),
                      .model = std::string(row.text(3))};
    }
    for (Rows row = table_of("TARGET_INFO_CUDA_DEVICE", {"pid", "cudaId", "gpuId"}); row.next();) {
      TracedProcess* process = known_process(row[0]);
      if (process != nullptr && process->gpus.contains(row.small(1)))
        process->gpus[row.small(1)] = gpus[row[2]];
    }
  }

  void read_run() {
    for (Rows row = table_of("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"}); row.next();)
      trace_.epoch_ns = row[0];
    for (Rows row = table_of("TARGET_INFO_SYSTEM_ENV", {"name", "value"}); row.next();) {
      if (row.text(0) == "Hostname") trace_.host = row.text(1);
    }
    if (std::ranges::count_if(trace_.processes, &TracedProcess::is_rank) != 1) return;
    // Where each rank ran under an Nsight of its own, the environment tells which it was.
    std::map<std::string, int> numbers;
    for (Rows row = table_of("META_DATA_CAPTURE", {"name", "value"}); row.next();) {
      if (!row.text(0).ends_with("ENVIRONMENT_VARIABLE")) continue;
      auto [name, value] = os::split_assignment(row.text(1));
      std::erase(value, '"');
      if (const std::optional<int> number = os::to_integer<int>(value); number >= 0)
        numbers[name] = *number;
    }
    int& rank = std::ranges::find_if(trace_.processes, &TracedProcess::is_rank)->rank;
    for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
      if (rank == kNone && numbers.contains(name)) rank = numbers[name];
    }
    if (rank == kNone) rank = rank_in_name(trace_.name, false);
  }

  sqlite3* database_;
  Traces& traces_;
  Trace& trace_;
  const os::Progress& progress_;
  std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> string_query_{nullptr,
                                                                           sqlite3_finalize};
  std::map<std::pair<wire::GpuCategory, std::int64_t>, int> names_;
  std::map<int, int> processes_;  // by pid
  // By domain and schema, then by the entry's name.
  std::map<std::pair<std::int64_t, std::int64_t>, std::map<std::string, std::size_t>> offsets_;
  std::map<std::string, int> details_;
  std::int64_t rows_ = 0;
};

}  // namespace

void read_nsight(const std::string& name, const std::filesystem::path& database, Traces& traces,
                 const os::Progress& progress) {
  sqlite3* opened = nullptr;
  sqlite3_open_v2(absolute(database).c_str(), &opened, SQLITE_OPEN_READONLY, nullptr);
  const std::unique_ptr<sqlite3, decltype(&sqlite3_close_v2)> closer(opened, sqlite3_close_v2);
  if (sqlite3_exec(opened, "PRAGMA trusted_schema = OFF; SELECT count(*) FROM sqlite_master",
                   nullptr, nullptr, nullptr) != SQLITE_OK)
    throw std::runtime_error(fmt::format("it is cut short or damaged: {}", sqlite3_errmsg(opened)));
  if (!Rows(opened, "StringIds", {"id"}).next())
    throw OtherKind("it is an SQLite database, but not an export of Nsight Systems");
  Trace& trace = traces.begin(name);
  NsightExport(opened, traces, trace, progress).read();
  if (trace.processes.empty()) throw OtherKind("it has no CUDA or NVTX events");
  traces.end();
}

}  // namespace rankscope::importing
