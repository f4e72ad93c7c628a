#include "runtime/drain/decoder.hpp"

#include <algorithm>
#include <array>

#include "runtime/drain/gpu/call_nesting.hpp"
#include "runtime/drain/gpu/devices.hpp"
#include "runtime/drain/gpu/names.hpp"
#include "runtime/drain/gpu/recent_calls.hpp"
#include "runtime/drain/gpu/stall.hpp"
#include "runtime/drain/nvtx/name_cache.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/wire/gpu_records.hpp"

namespace rankscope::drain {
namespace {

using wire::GpuCategory;

// Launches are kept apart from other calls, so that a loop of cudaEventQuery cannot push them out.
constexpr std::size_t kRememberedLaunches = 1 << 16;
constexpr std::size_t kRememberedOtherCalls = 1 << 14;

// How many events may wait for the record of their call or their device, and for how long.
constexpr std::size_t kMaxWaiting = 1 << 16;
constexpr std::size_t kFirstRetry = 1 << 10;
constexpr std::int64_t kTimeoutNs = 30'000'000'000;
constexpr std::int64_t kRetryPeriodNs = 100'000'000;

// The most by which CUPTI's times may lie ahead of their delivery.
constexpr std::int64_t kMaxLeadNs = 60'000'000'000;

struct GpuName {
  int row = kNone;
  GpuCategory category = GpuCategory::kOverhead;
  bool is_launch = false, is_poll = false;
};

struct NameSlot {
  std::uint32_t id = 0;
  GpuName name;
};
using NameSlots = std::array<NameSlot, wire::kGpuNameSlots>;

// An event that takes its phase and correlation from a call.
struct Consequence {
  wire::GpuSpan span{};
  std::int64_t bytes = kNone;
  std::int64_t arrived_ns = 0;
  std::uint32_t call = 0, device = 0, stream = 0;
  int name = 0, kernel_config = kNone;
  bool ran_on_gpu = false, is_unfinished = false, is_wait = false;
};

// A call lies within its range, but their clocks may differ by a little.
std::int64_t middle_of(const spool::Event& call) { return call.start_ns + call.duration_ns / 2; }

// Every later call returns the same error, so the first is the one to know.
struct Fault {
  wire::GpuFault kind;
  int call;
  std::int64_t call_ns;
};

struct HostThread {
  Track* track = nullptr;
  CallNesting nesting;
};

// A map whose last answer is likely to be the next.
template <typename Value>
class ByNumber {
 public:
  Value& operator[](std::int64_t key) {
    if (last_ == nullptr || key != last_key_) {
      last_key_ = key;
      last_ = &values_[key];
    }
    return *last_;
  }

  void erase(std::int64_t key) {
    values_.erase(key);
    last_ = nullptr;
  }

 private:
  std::unordered_map<std::int64_t, Value> values_;
  std::int64_t last_key_ = 0;
  Value* last_ = nullptr;
};

class GpuDecoder final : public Decoder {
 public:
  explicit GpuDecoder(Process& process) : process_(process), devices_(process), stall_(process) {}

  bool decode(Track& sender, const RingRecord& record) override {
    const wire::RecordHeader& header = record.header;
    switch (header.kind) {
      case wire::kGpuCall:
        return decode_call(sender, record);
      case wire::kGpuEffect:
        return decode_effect(sender, record);
      case wire::kGpuWork:
      case wire::kGpuKernel:
        return decode_work(sender, record);
      case wire::kGpuName:
        return define_name(sender, record);
      case wire::kGpuDevice:
        return devices_.add(record);
      case wire::kGpuDevicesListed:
        devices_listed(header.value);
        return true;
      case wire::kGpuLost:
        return count_loss(header);
      case wire::kGpuProfiler:
        process_.window().set_cuda_profiler(header.value != 0, record.time_ns);
        return true;
      case wire::kGpuContext:
        has_context_ = true;
        return true;
      case wire::kGpuStarted:
        start(header.value);
        return true;
      case wire::kGpuFinished:
        is_running_ = false;
        stopped_early_ = header.value != 0;
        return true;
      default:
        return false;
    }
  }

  void pass_ended(std::int64_t now_ns) override {
    if (now_ns < next_retry_ns_) return;
    next_retry_ns_ = now_ns + kRetryPeriodNs;
    retry(now_ns - kTimeoutNs);
    stall_.settle();
  }

  void thread_ended(Track& thread, std::span<const std::byte> /*unfinished_calls*/,
                    std::int64_t /*end_ns*/) override {
    slots_.erase(thread.index());
  }

  void process_ended(std::int64_t /*end_ns*/) override {
    retry(INT64_MAX);
    // A helper that only asked about the GPUs has lost nothing of theirs.
    const bool was_cut_off = is_running_ && has_context_;
    if (stall_.finish(fault_.has_value()) || was_cut_off || stopped_early_)
      process_.row().gpu_until_ns = std::max(stall_.last_work_ns(), process_.row().start_ns);
    if (fault_) {
      process_.note("gpu-fault",
                    fmt::format("{} returned CUDA error {}, {}{}",
                                process_.recording().catalog().names[fault_->call].text,
                                fault_->kind.error, fault_->kind.what, stall_.suspects()));
    }
    if (has_nccl_kernels_ && !process_.has_category("nccl")) {
      process_.note("nccl-not-annotated",
                    "NCCL's kernels ran but no NCCL call was recorded, so a hang cannot be traced "
                    "to a rank, and kernels are matched across ranks by time");
    }
    if (was_cut_off && process_.recording().is_snapshot()) {
      process_.note("gpu-not-flushed",
                    "a snapshot lacks the CUDA calls and GPU work that CUPTI still holds");
    } else if (was_cut_off) {
      process_.note("gpu-not-flushed",
                    "a process ended without emptying CUPTI's buffers, so its last CUDA calls and "
                    "GPU work, and any that never finished, are missing");
    }
    if (without_launch_ > 0) {
      process_.note("gpu-work-without-launch",
                    std::to_string(without_launch_) +
                        " pieces of GPU work have no phase or correlation: CUPTI gave no record "
                        "of their launch in time");
    }
  }

 private:
  void start(std::uint32_t version) {
    is_running_ = true;
    process_.keep_phase_history(10 * kSecondNs);
    process_.recording().set_version("cupti", cupti_release(version));
  }

  void devices_listed(std::uint32_t driver_version) {
    devices_.driver_has_listed();
    if (driver_version == 0) return;
    process_.recording().set_version("cuda_driver", std::to_string(driver_version / 1000) + "." +
                                                        std::to_string(driver_version % 1000 / 10));
  }

  bool count_loss(const wire::RecordHeader& header) {
    struct Reason {
      NoteCode code;
      std::string_view why;
    };
    constexpr std::array<Reason, 4> kReasons{{
        {"cupti-dropped", "CUPTI dropped them for want of buffer space"},
        {"cupti-incomplete", kWhyIncomplete},
        {"cupti-other-clock", "CUPTI timed them by another clock than the system's"},
        {"cupti-unreadable", "each stands for the rest of a buffer that CUPTI could not read back"},
    }};
    if (header.flags >= kReasons.size()) return false;
    process_.lose(header.value, kReasons[header.flags].code, kReasons[header.flags].why);
    return true;
  }

  bool define_name(const Track& sender, const RingRecord& record) {
    const auto category = static_cast<GpuCategory>(record.header.flags);
    if (category > GpuCategory::kMemset) return false;
    const GpuName name = names_.get(
        record.header.flags, record.text<wire::RecordHeader>(), [&](const std::string& text) {
          const NameRow row = gpu_name(category, text);
          has_nccl_kernels_ |= category == GpuCategory::kKernel && row.text.starts_with("nccl");
          return GpuName{process_.recording().name(row), category, is_launch(text), is_poll(text)};
        });
    slots_[sender.index()][wire::gpu_name_slot(record.header.value)] = {record.header.value, name};
    return true;
  }

  // Reads an event's fields and gives its name, or nullptr if either is unsound.
  template <typename Fields>
  const GpuName* read_event(const Track& sender, const RingRecord& record, Fields& fields) {
    if (!record.read(fields)) return nullptr;
    const wire::GpuSpan span = fields.span;
    if (span.start_ns < 0 || span.end_ns < span.start_ns ||
        span.end_ns - kMaxLeadNs > record.time_ns) {
      return nullptr;
    }
    const NameSlot& slot = slots_[sender.index()][wire::gpu_name_slot(record.header.value)];
    return slot.id == record.header.value && slot.name.row != kNone ? &slot.name : nullptr;
  }

  CudaCall* find_call(std::uint32_t id) {
    CudaCall* call = launches_.find(id);
    return call != nullptr ? call : other_calls_.find(id);
  }

  Track& main_thread() {
    if (main_thread_ == nullptr) main_thread_ = &process_.main_thread();
    return *main_thread_;
  }

  bool decode_call(const Track& sender, const RingRecord& record) {
    wire::GpuCall call;
    const GpuName* name = read_event(sender, record, call);
    const std::size_t fault = record.header.flags;
    if (name == nullptr || name->category > GpuCategory::kOverhead ||
        fault > std::size(wire::kGpuFaults)) {
      return false;
    }
    if (fault != 0 && (!fault_ || call.span.start_ns < fault_->call_ns))
      fault_ = Fault{wire::kGpuFaults[fault - 1], name->row, call.span.start_ns};
    HostThread& thread = threads_[call.thread];
    if (thread.track == nullptr) {
      thread.track = call.thread == 0 ? &main_thread() : &process_.thread(call.thread);
    }
    spool::Event event{.start_ns = call.span.start_ns,
                       .duration_ns = call.span.end_ns - call.span.start_ns,
                       .track = thread.track->index(),
                       .name = name->row};
    event.phase = thread.track->phase_at(middle_of(event));
    if (call.correlation != 0) event.correlation = remember(call.correlation, *name, event);
    if (call.thread == 0) {
      process_.emit(event, Nesting::kApart);
    } else {
      thread.nesting.emit(process_, event, static_cast<int>(name->category));
    }
    return true;
  }

  // Gives the call's correlation. A driver call may share the id of the runtime call around it.
  std::int64_t remember(std::uint32_t id, const GpuName& name, const spool::Event& event) {
    if (CudaCall* known = find_call(id)) {
      if (name.category == GpuCategory::kDriverCall) known->name = event.name;
      return known->correlation;
    }
    CudaCall call{id,
                  event.name,
                  event.track,
                  event.phase,
                  event.phase,
                  process_.recording().new_correlation(),
                  event.start_ns,
                  name.is_poll};
    has_context_ |= name.is_launch;
    // PyTorch launches the backward pass from threads that open no range.
    if (call.phase == kNone && event.track != main_thread().index()) {
      call.work_phase = main_thread().phase_at(middle_of(event));
    }
    (name.is_launch ? launches_ : other_calls_).add(call);
    return call.correlation;
  }

  bool decode_effect(const Track& sender, const RingRecord& record) {
    wire::GpuEffect effect;
    const GpuName* name = read_event(sender, record, effect);
    if (name == nullptr) return false;
    add({.span = effect.span,
         .bytes = effect.bytes,
         .arrived_ns = record.time_ns,
         .call = effect.correlation,
         .name = name->row,
         .is_wait = name->category == GpuCategory::kSync});
    return true;
  }

  bool decode_work(const Track& sender, const RingRecord& record) {
    wire::GpuWork work;
    const GpuName* name = read_event(sender, record, work);
    wire::GpuKernel kernel;
    const bool is_kernel = record.header.kind == wire::kGpuKernel;
    if (name == nullptr || (is_kernel && !record.read(kernel))) return false;
    add({.span = work.span,
         .bytes = work.bytes,
         .arrived_ns = record.time_ns,
         .call = work.correlation,
         .device = work.device,
         .stream = work.stream,
         .name = name->row,
         .kernel_config = is_kernel ? config_of(kernel, name->row) : kNone,
         .ran_on_gpu = true,
         .is_unfinished = (record.header.flags & wire::kGpuUnfinished) != 0});
    return true;
  }

  int config_of(const wire::GpuKernel& kernel, int name) {
    const spool::KernelConfig config{
        .grid = kernel.grid,
        .block = kernel.block,
        .registers = kernel.registers,
        .static_shared_bytes = kernel.static_shared_bytes,
        .dynamic_shared_bytes = kernel.dynamic_shared_bytes,
        .graph_id = kernel.graph != 0 ? std::int64_t{kernel.graph} : kNone};
    int& row = last_configs_[name % last_configs_.size()];
    const auto& known = process_.recording().catalog().kernel_configs;
    if (row < 0 || row >= std::ssize(known) || known[row] != config) {
      row = process_.recording().kernel_config(config);
    }
    return row;
  }

  void add(const Consequence& event) {
    if (emit(event, false)) return;
    waiting_.push_back(event);
    if (waiting_.size() < retry_size_) return;
    retry(INT64_MIN);
    if (waiting_.size() < kMaxWaiting) return;
    const auto older_half = std::span(waiting_).first(kMaxWaiting / 2);
    for (const Consequence& each : older_half) emit(each, true);
    waiting_.erase(waiting_.begin(), waiting_.begin() + std::ssize(older_half));
  }

  // Emits what can be joined by now, and whatever has waited since before `give_up_before_ns`.
  void retry(std::int64_t give_up_before_ns) {
    std::erase_if(waiting_, [&](const Consequence& event) {
      return emit(event, event.arrived_ns <= give_up_before_ns);
    });
    retry_size_ = std::max(2 * waiting_.size(), kFirstRetry);
    retry_size_ = std::min(retry_size_, kMaxWaiting + kFirstRetry);
  }

  // False if it had better wait.
  bool emit(const Consequence& what, bool must) {
    const CudaCall* call = find_call(what.call);
    if (call == nullptr && what.call != 0 && !must) return false;
    if (what.is_wait && call != nullptr && call->is_poll) return true;
    spool::Event event{.start_ns = what.span.start_ns,
                       .duration_ns = what.span.end_ns - what.span.start_ns,
                       .bytes = std::max<std::int64_t>(what.bytes, kNone),
                       .correlation = call != nullptr ? call->correlation : kNone,
                       .name = what.name,
                       .detail = what.kernel_config};
    if (what.ran_on_gpu) {
      const std::optional<int> gpu =
          must ? devices_.settle(what.device) : devices_.find(what.device);
      if (!gpu) return false;
      event.track = process_.stream(*gpu, what.stream).index();
      event.phase = call != nullptr ? call->work_phase : kNone;
      without_launch_ += call == nullptr ? 1 : 0;
    } else if (call != nullptr) {
      event.track = call->track;
      event.phase = call->phase;
      process_.subtract_self_time(call->name, event.duration_ns);
    } else {
      event.track = main_thread().index();
    }
    if (what.is_unfinished) {
      if (call != nullptr) event.start_ns = call->start_ns;
      stall_.add_unfinished(event, what.span.end_ns);
      return true;
    }
    if (what.ran_on_gpu || what.is_wait) stall_.add_finished(event, what.ran_on_gpu);
    process_.emit(event, Nesting::kApart);
    return true;
  }

  Process& process_;
  Devices devices_;
  Stall stall_;
  NameCache<GpuName> names_;
  ByNumber<NameSlots> slots_;            // by the track that sent them
  ByNumber<HostThread> threads_;         // by thread id
  std::array<int, 512> last_configs_{};  // by name: a kernel tends to be launched as before
  Track* main_thread_ = nullptr;
  RecentCalls launches_{kRememberedLaunches};
  RecentCalls other_calls_{kRememberedOtherCalls};
  std::vector<Consequence> waiting_;
  std::size_t retry_size_ = kFirstRetry;
  std::int64_t next_retry_ns_ = 0;
  std::int64_t without_launch_ = 0;
  bool is_running_ = false, stopped_early_ = false;
  bool has_context_ = false, has_nccl_kernels_ = false;
  std::optional<Fault> fault_;
};

}  // namespace

std::unique_ptr<Decoder> make_gpu_decoder(Process& process) {
  return std::make_unique<GpuDecoder>(process);
}

}  // namespace rankscope::drain
