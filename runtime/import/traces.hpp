// What the readers make of the files, before ranks, nodes and clocks are settled.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/drain/nvtx/name_cache.hpp"
#include "runtime/drain/recording.hpp"
#include "runtime/os/progress.hpp"
#include "runtime/sort/sorter.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::importing {

// One event. Its name, configuration and communicator are rows of Traces::tables().
struct Item {
  enum Kind : std::uint8_t {
    kRange,     // it opens a phase
    kNested,    // on a thread, where events nest
    kApart,     // on a thread, but out of step with its other events
    kFunction,  // Python's, which nest only with each other
    kEffect,    // on the thread of the call with its correlation
    kWork,      // on a stream
  };

  std::int64_t start_ns = 0, duration_ns = 0;
  std::int64_t thread = 0;  // or stream
  std::int64_t bytes = kNone, correlation = kNone;
  double payload = std::numeric_limits<double>::quiet_NaN();
  std::int32_t process = 0;  // among its file's
  std::int32_t name = 0, device = kNone, kernel_config = kNone, comm = kNone, sequence = kNone;
  std::int32_t details = kNone;  // row of Trace::nccl_details
  Kind kind = kNested;

  [[nodiscard]] std::uint64_t lead() const { return start_ns ^ std::uint64_t{1} << 63; }
  // Of two that start together, the one that may enclose or launch the other comes first.
  bool operator<(const Item& other) const {
    const auto key = [](const Item& it) {
      return std::tuple(it.start_ns, it.kind >= kEffect, -it.duration_ns, it.kind);
    };
    return key(*this) < key(other);
  }
};

struct TracedProcess {
  int rank = kNone;
  bool is_rank = true;  // otherwise a helper, such as a data loader
  int pid = kNone;
  std::string command;
  std::map<std::int64_t, std::string> thread_names;
  std::map<int, GpuRow> gpus;     // by device number
  std::map<int, int> comm_ranks;  // by communicator; -1 where the file does not say
  std::vector<NcclCallRow> last_calls;
};

// One file, whose events share a clock.
struct Trace {
  std::string name, host;
  std::int64_t epoch_ns = 0;  // added to its times, this gives Unix time
  int world_size = 0;
  bool shows_a_hang = false;
  std::vector<TracedProcess> processes;
  std::vector<wire::NvtxDetails> nccl_details;
  std::map<std::string, std::int64_t> left_out;  // how many events of each kind
  std::int64_t senseless_events = 0;

  // Traces::end() fills these in.
  std::optional<sort::Run<Item>> items;  // by time
  std::int64_t count = 0, start_ns = 0, end_ns = 0;
  // When its first communication kernels ended, by a key that their peers in other files share.
  std::vector<std::pair<std::uint64_t, std::int64_t>> meetings;

  // align_clocks() fills these in.
  std::int64_t ahead_ns = 0;  // of the first file's clock
  std::int64_t clock_error_ns = kNone;
};

class Traces : private spool::Sink {
 public:
  Traces(const std::filesystem::path& scratch, const std::vector<std::string>& comm_kernels);

  Trace& begin(std::string name);
  // Counts an item as senseless if its times are.
  void add(const Item& item);
  void end();
  void abandon();  // the open file, if there is one: it is of another kind

  int name(Category category, std::string_view text, std::string_view domain = "");
  // A communicator of PyTorch's.
  int process_group(std::string_view name, std::string_view description, int size);
  drain::Recording& tables() { return tables_; }

  std::deque<Trace>& all() { return traces_; }
  [[nodiscard]] const sort::Scratch& scratch() const { return scratch_; }
  // By communicator: its ranks, in order, where a flight recorder lists them.
  std::map<int, std::vector<int>> listed_members;

 private:
  void append(const spool::Event& /*event*/) override {}
  void append(const spool::Metric& /*metric*/) override {}
  void append(const spool::Sample& /*sample*/) override {}
  void note_meeting(const Item& item, std::map<std::tuple<int, int, int>, int>& counts);

  std::filesystem::path folder_;
  drain::Recording tables_{*this};
  drain::NameCache<int> names_;
  std::map<std::string, int, std::less<>> domains_;
  std::vector<char> communicates_;  // by name
  sort::Scratch scratch_;
  std::optional<sort::Sorter<Item>> sorter_;
  std::deque<Trace> traces_;
};

// The rank in a name such as "trace_rank_3.json" or "worker3_step_12.json"; with `or_last_number`,
// also in "_dump_3".
int rank_in_name(const std::string& name, bool or_last_number);
// The bytes of one element of a PyTorch type, or -1.
int element_bytes(std::string_view type);
// The numbers in "[0, 1, 2]". None if the list was shortened.
std::vector<int> listed_ranks(std::string_view list);

void align_clocks(std::deque<Trace>& traces);
void write_parts(Traces& traces, const spool::Run& run, const std::filesystem::path& folder,
                 const os::Progress& progress);

}  // namespace rankscope::importing

template <>
struct rankscope::spool::Layout<rankscope::importing::Item> {
  using Row = importing::Item;
  static constexpr auto kTime = &Row::start_ns;
  static constexpr std::tuple kNoisy{&Row::duration_ns};
  static constexpr std::tuple kSteady{&Row::thread,   &Row::bytes,         &Row::correlation,
                                      &Row::payload,  &Row::process,       &Row::name,
                                      &Row::device,   &Row::kernel_config, &Row::comm,
                                      &Row::sequence, &Row::details,       &Row::kind};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row& row) { return row.name; }
};
