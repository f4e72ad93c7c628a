#include "runtime/import/pytorch_trace.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/import/readers.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

using enum TraceEvent::Field;

constexpr std::string_view kKeys[kFieldCount] = {"ph",
                                                 "cat",
                                                 "name",
                                                 "pid",
                                                 "tid",
                                                 "ts",
                                                 "dur",
                                                 "correlation",
                                                 "device",
                                                 "stream",
                                                 "bytes",
                                                 "name",
                                                 "grid",
                                                 "block",
                                                 "registers per thread",
                                                 "shared memory",
                                                 "graph id",
                                                 "Collective name",
                                                 "dtype",
                                                 "In msg nelems",
                                                 "Out msg nelems",
                                                 "Group size",
                                                 "Process Group Name",
                                                 "Process Group Description",
                                                 "Process Group Ranks",
                                                 "Seq"};

constexpr std::int64_t kNoTime = INT64_MIN;
constexpr std::size_t kMaxLabels = 65'536, kMaxKindsLeftOut = 64;

// A double would lose the nanoseconds of a time since 1970.
std::int64_t nanoseconds(std::string_view microseconds) {
  if (microseconds.find_first_of("eE") != std::string_view::npos) {
    const double value = 1000 * std::strtod(std::string(microseconds).c_str(), nullptr);
    return std::abs(value) < 9e18 ? std::llround(value) : kNoTime;
  }
  const std::size_t point = std::min(microseconds.find('.'), microseconds.size());
  const std::optional<std::int64_t> whole = os::to_integer(microseconds.substr(0, point));
  if (!whole || std::abs(*whole / 1000) > INT64_MAX / 2'000'000) return kNoTime;
  std::int64_t tenths = 0;
  for (std::size_t place = point + 1; place <= point + 4; ++place)
    tenths = 10 * tenths + (place < microseconds.size() ? microseconds[place] - '0' : 0);
  return *whole * 1000 + (microseconds[0] == '-' ? -1 : 1) * ((tenths + 5) / 10);
}

int small(std::int64_t value) {
  return static_cast<int>(std::clamp<std::int64_t>(value, kNone, INT32_MAX));
}

std::array<std::int32_t, 3> three_sizes(std::string_view list) {
  std::array<std::int32_t, 3> sizes{};
  const char* place = list.data();
  const char* const end = place + list.size();
  for (std::int32_t& size : sizes) {
    if (place != end) place = std::from_chars(place + (*place == ',' ? 1 : 0), end, size).ptr;
  }
  return sizes;
}

// "Memcpy HtoD (Pinned -> Device)" is "Memcpy HtoD" in a recorded profile.
std::string_view without_remark(std::string_view name) { return name.substr(0, name.find(" (")); }

}  // namespace

TraceEvent::Field TraceEvent::field_of(std::string_view key, bool is_argument) {
  const int end = is_argument ? kFieldCount : kFirstArgument;
  for (int field = is_argument ? kFirstArgument : 0; field < end; ++field) {
    if (kKeys[field] == key) return static_cast<Field>(field);
  }
  return kFieldCount;
}

void TraceEvent::add(Field field, std::string_view text) {
  constexpr std::size_t kLongestList = 1 << 20;
  if ((present_ >> field & 1U) == 0) {
    texts_[field] = text;
  } else if (texts_[field].size() < kLongestList) {
    texts_[field].append(",").append(text);
  }
  present_ |= 1U << field;
}

std::int64_t TraceEvent::integer(Field field) const {
  const std::string_view text = (*this)[field];
  std::int64_t value = kNone;
  const char* const start = text.data() + (text.starts_with("stream ") ? strlen("stream ") : 0);
  std::from_chars(start, text.data() + text.size(), value);
  return value;
}

PytorchTrace::PytorchTrace(Traces& traces, const std::string& name)
    : traces_(traces), trace_(traces.begin(name)), process_(trace_.processes.emplace_back()) {}

void PytorchTrace::add(const TraceEvent& event) {
  const std::string_view phase = event[kPhase];
  if (phase == "M") return add_metadata(event);
  // Arrows repeat the correlations, and the profiler's own marks lie outside the program's time.
  if (phase == "s" || phase == "f" || phase.empty() || (phase == "i" && event[kCategory].empty()))
    return;
  Item item{.start_ns = nanoseconds(event[kStart]),
            .duration_ns = nanoseconds(event[kDuration]),
            .thread = event.integer(kTid),
            .correlation = event.integer(kCorrelation)};
  if (phase != "X" || !describe(event, item)) {
    const std::string_view category = event[kCategory];
    // These two only repeat other events.
    if (category == "Trace" || category == "gpu_user_annotation") return;
    const bool is_listed = !category.empty() && trace_.left_out.size() < kMaxKindsLeftOut;
    ++trace_.left_out[is_listed ? std::string(category.substr(0, 64)) : "other"];
    return;
  }
  if (item.kind == Item::kWork) {
    item.device = small(event[kDevice].empty() ? event.integer(kPid) : event.integer(kDevice));
    if (!event[kStream].empty()) item.thread = event.integer(kStream);
    if (!event[kBytes].empty()) item.bytes = event.integer(kBytes);
    process_.gpus.try_emplace(item.device);
    // CUPTI gives no times for work that it could not time.
    if (item.start_ns == 0 && item.duration_ns == 0) item.start_ns = kNoTime;
  } else if (item.kind == Item::kEffect || item.kind == Item::kApart) {
    item.thread = kNone;
  } else if (process_.pid == kNone) {
    process_.pid = small(event.integer(kPid));
  }
  traces_.add(item);
}

void PytorchTrace::add_metadata(const TraceEvent& event) {
  const bool names_process = event[kName] == "process_name";
  if ((!names_process && event[kName] != "thread_name") || labels_.size() >= kMaxLabels) return;
  labels_[{event.integer(kPid), names_process ? kNone : event.integer(kTid)}] =
      os::trimmed(event[kLabel]);
}

bool PytorchTrace::describe(const TraceEvent& event, Item& item) {
  const std::string_view category = event[kCategory];
  const std::string_view name = event[kName];
  const auto is = [&](Item::Kind kind, Category its, std::string_view text) {
    item.kind = kind;
    item.name = traces_.name(its, text);
    return true;
  };
  // Older traces have annotations among the operators.
  const bool is_operator = category == "cpu_op" || category == "Operator";
  if (category == "user_annotation" || is_operator) {
    if (name.starts_with("nccl:")) return is(Item::kRange, "nccl", name.substr(0, name.find(' ')));
    // A step's number goes in the payload, so that all steps are one phase.
    if (constexpr std::string_view kStep = "ProfilerStep#"; name.starts_with(kStep)) {
      item.payload = static_cast<double>(os::to_integer(name.substr(kStep.size())).value_or(0));
      return is(Item::kRange, "nvtx", "ProfilerStep");
    }
    return is_operator ? is(Item::kNested, "operator", name) : is(Item::kRange, "nvtx", name);
  }
  if (category == "python_function") return is(Item::kFunction, "python", name);
  if (category == "cuda_runtime" || category == "cuda_driver" || category == "Runtime")
    return is(Item::kNested, "cuda_api", name);
  if (category == "kernel" || category == "Kernel") {
    describe_kernel(event, item);
    return is(Item::kWork, "kernel", name);
  }
  if (category == "gpu_memcpy" || category == "Memcpy")
    return is(Item::kWork, "memcpy", without_remark(name));
  if (category == "gpu_memset" || category == "Memset")
    return is(Item::kWork, "memset", without_remark(name));
  if (category == "cuda_sync" && name.ends_with(" Sync"))
    return is(Item::kEffect, "sync", std::string(name.substr(0, name.find(' '))) + " sync");
  if (category == "cuda_sync") return is(Item::kEffect, "sync", name);
  if (category != "overhead") return false;
  // CUPTI also calls overhead some of what the driver would do without it.
  const bool is_drivers =
      name.ends_with("Loading") || name == "Command Buffer Full" || name == "Driver Compiler";
  return is(Item::kApart, is_drivers ? Category("driver") : Category("overhead"), name);
}

void PytorchTrace::describe_kernel(const TraceEvent& event, Item& item) {
  if (!event[kGroupName].empty()) describe_collective(event, item);
  if (event[kGrid].empty()) return;
  // The trace has only the sum of static and dynamic shared memory.
  item.kernel_config = traces_.tables().kernel_config(
      {.grid = three_sizes(event[kGrid]),
       .block = three_sizes(event[kBlock]),
       .registers = small(event.integer(kRegisters)),
       .static_shared_bytes = kNone,
       .dynamic_shared_bytes = event.integer(kSharedBytes),
       .graph_id = event.integer(kGraph) > 0 ? event.integer(kGraph) : kNone});
}

void PytorchTrace::describe_collective(const TraceEvent& event, Item& item) {
  const int size = small(event.integer(kGroupSize));
  item.comm = traces_.process_group(event[kGroupName], event[kGroupDescription], size);
  if (item.comm == kNone) return;
  if (!group_ranks_.contains(item.comm)) group_ranks_[item.comm] = listed_ranks(event[kGroupRanks]);
  const NcclRole role = classify_nccl("nccl" + std::string(event[kCollective]));
  // A transfer's number is counted apart, and by each rank for itself.
  if (role->kind == NcclRoleInfo::kCollective ||
      (role->kind == NcclRoleInfo::kRooted && role != "coalesced"))
    item.sequence = small(event.integer(kSequence));
  const bool is_scattered = role == "reducescatter" || role == "scatter" || role == "recv";
  const std::int64_t elements = event.integer(is_scattered ? kElementsOut : kElementsIn);
  const int each = element_bytes(event[kType]);
  if (elements < 0 || elements > INT64_MAX / 16 || each < 0) return;
  item.bytes = elements * each / (role == "alltoall" ? std::max(size, 1) : 1);
}

void PytorchTrace::finish(const nlohmann::json& header) {
  const nlohmann::json& job = member_of(header, "distributedInfo");
  process_.rank = small(integer_in(job, "rank", rank_in_name(trace_.name, false)));
  trace_.world_size = small(integer_in(job, "world_size", 0));
  trace_.host = text_in(header, "host_name");
  trace_.epoch_ns = integer_in(header, "baseTimeNanoseconds", 0);
  for (const nlohmann::json& device : member_of(header, "deviceProperties")) {
    const auto gpu = process_.gpus.find(small(integer_in(device, "id")));
    if (gpu != process_.gpus.end()) gpu->second.model = text_in(device, "name");
  }
  for (const auto& [whose, label] : labels_) {
    if (whose.first == process_.pid)
      (whose.second == kNone ? process_.command : process_.thread_names[whose.second]) = label;
  }
  for (const auto& [comm, ranks] : group_ranks_) {
    const auto place = std::ranges::find(ranks, process_.rank);
    process_.comm_ranks[comm] =
        place == ranks.end() ? kNone : static_cast<int>(place - ranks.begin());
  }
  traces_.end();
}

}  // namespace rankscope::importing
