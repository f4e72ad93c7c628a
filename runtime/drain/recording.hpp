// One node's recording: the tables that its processes share. Process::recording() guards them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "runtime/spool/catalog.hpp"
#include "runtime/spool/event.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::drain {

// Past these, new entries share one row, and a note says so.
constexpr std::size_t kMaxNames = 65'536;  // of one category
constexpr std::size_t kMaxPhases = 65'536;
constexpr std::size_t kMaxStacks = 1'000'000;
constexpr std::size_t kMaxPlaces = 262'144;
constexpr std::size_t kMaxIoTotals = 262'144;
constexpr std::size_t kMaxRegionTotals = 131'072;
constexpr std::size_t kMaxKernelConfigs = 65'536;
constexpr std::size_t kMaxComms = 262'144;
constexpr std::size_t kMaxProcesses = 16'384;
constexpr std::size_t kMaxTracks = 65'536;
constexpr std::size_t kMaxTotals = 262'144;  // for a name on each rank; twice that for processes
constexpr std::size_t kMaxTrafficPairs = 524'288;
constexpr std::size_t kMaxPendingCalls = 262'144;
constexpr std::size_t kMaxCommMembers = 2'097'152;
constexpr std::size_t kMaxCommandBytes = 16UL << 20;

class Process;

class Recording {
 public:
  explicit Recording(spool::Sink& sink) : sink_(sink) {}

  // Each gives a row of the catalog, adding it if it is new. Invalid UTF-8 is replaced.
  int name(const NameRow& name);
  int phase(int parent, int name);
  int stack(int parent, int name);
  int stack_at(int parent, int place);
  int kernel_config(const spool::KernelConfig& config);
  int comm(std::uint64_t id, std::string_view label, int member_count);  // kNone past the cap
  int gpu(const GpuRow& gpu);  // matched by UUID, else PCI address; fills in what was missing

  // Finds the row of Catalog::stacks for a call that returns to that address, or gives kNone.
  using Locator = std::function<int(const Process& process, std::uint64_t return_address)>;
  void set_locator(Locator locator) { locator_ = std::move(locator); }
  [[nodiscard]] const Locator& locator() const { return locator_; }

  // The GPUs on which the application has made a stream since the last call.
  void use_gpu(int gpu) { newly_used_gpus_.insert(gpu); }
  std::set<int> take_newly_used_gpus() { return std::exchange(newly_used_gpus_, {}); }

  // Kernels whose names hold one of these are marked as communication.
  void set_comm_kernels(std::vector<std::string> patterns) { comm_kernels_ = std::move(patterns); }
  void set_version(const std::string& component, std::string_view version);
  std::int64_t new_correlation() { return next_correlation_++; }

  // A repeat is dropped. `process` ties the note to that process's rank.
  void note(NoteCode code, std::string_view text, int process = kNone);

  // This is a copy, whose processes only seem to end.
  void set_snapshot() { is_snapshot_ = true; }
  [[nodiscard]] bool is_snapshot() const { return is_snapshot_; }

  void note_cap(std::string_view what, std::size_t cap);

  // The name under which a process is to keep the totals of that one. While it can, this answers
  // alike for all processes, since a rank without a row would seem never to have made the call.
  int name_of_total(int name);
  // With more ranks, fewer names can have totals of their own. True if some have just lost theirs.
  bool set_rank_count(std::size_t ranks);

  // How much the tables hold that are spread over the processes.
  struct Sizes {
    std::size_t totals = 0, traffic_pairs = 0, comm_members = 0, command_bytes = 0;
    std::size_t io_totals = 0, region_totals = 0;
  };
  Sizes& sizes() { return sizes_; }

  void add(const spool::Metric& metric) { sink_.append(metric); }

  spool::Catalog& catalog() { return catalog_; }
  spool::Sink& sink() { return sink_; }

  // The notes so far, under each process's present rank.
  [[nodiscard]] std::vector<NoteRow> notes() const;

 private:
  struct NameHash {
    std::size_t operator()(const NameRow& name) const;
  };
  using TreeIndex = std::unordered_map<std::uint64_t, int>;

  template <typename Node>
  int tree_node(std::vector<Node>& tree, TreeIndex& index, std::size_t cap, std::uint32_t label,
                const Node& node);

  spool::Sink& sink_;
  spool::Catalog catalog_;
  std::unordered_map<NameRow, int, NameHash> names_;
  struct NameUsage {
    std::size_t names = 0, bytes = 0;
  };
  std::map<std::string, NameUsage> name_usage_;  // by category, so that no flood crowds out another
  std::vector<std::string> comm_kernels_;
  Locator locator_;
  Sizes sizes_;
  std::vector<bool> has_own_totals_;  // by name
  std::vector<int> names_with_totals_;
  std::size_t ranks_ = 0;
  TreeIndex phases_, stacks_;
  std::map<spool::KernelConfig, int> kernel_configs_;
  std::unordered_map<std::uint64_t, int> comms_;
  std::set<std::tuple<NoteCode, int, std::string>> notes_;
  std::set<std::string, std::less<>> capped_;
  std::set<int> newly_used_gpus_;
  std::int64_t next_correlation_ = 0;
  bool is_snapshot_ = false;
};

}  // namespace rankscope::drain
