#include "runtime/drain/decoder.hpp"

#include <map>

#include "runtime/drain/nvtx/name_cache.hpp"
#include "runtime/drain/pytorch/gloo.hpp"
#include "runtime/drain/pytorch/steps.hpp"

namespace rankscope::drain {
namespace {

namespace records = wire::pytorch;

std::optional<TrainingPhase> part_named(std::string_view name) {
  if (name.starts_with(records::kLoaderRange)) return TrainingPhase("data");
  if (name == "DistributedDataParallel.forward" || name == "FullyShardedDataParallel.forward" ||
      name == "DataParallel.forward") {
    return TrainingPhase("forward");
  }
  return std::nullopt;
}

class PyTorchDecoder final : public Decoder {
 public:
  explicit PyTorchDecoder(Process& process) : process_(process), gloo_(process) {}

  bool decode(Track& track, const RingRecord& record) override {
    Thread& thread = threads_.try_emplace(track.index(), process_, track).first->second;
    const std::uint8_t kind = record.header.kind;
    if (kind >= records::kGroup) return decode_gloo(thread, record);
    gloo_.interrupt(track, record.time_ns);
    const bool is_sound = decode_range(thread, record);
    update_phase(thread, record.time_ns);
    return is_sound;
  }

  void thread_ended(Track& track, std::span<const std::byte> /*unfinished_calls*/,
                    std::int64_t end_ns) override {
    const auto found = threads_.find(track.index());
    if (found == threads_.end()) return;
    Thread& thread = found->second;
    const bool is_main = track.id() == process_.row().pid;
    if (is_main && !std::exchange(has_finished_gloo_, true)) gloo_.finish(end_ns);
    for (; !thread.ranges.empty(); thread.ranges.pop_back()) {
      thread.ranges.back().event.flags |= spool::kUnfinished;
      close(thread, thread.ranges.back(), end_ns);
    }
    thread.steps.finish(end_ns, is_main && process_.row().exit_code != 0);
    track.set_outer_phase(kNone, end_ns);
    threads_.erase(found);
  }

  void process_ended(std::int64_t end_ns) override {
    if (!has_finished_gloo_) gloo_.finish(end_ns);
  }

 private:
  // One of the program's own, or of FSDP's.
  struct Range {
    std::uint64_t id = 0;
    spool::Event event;
    int inner_phase = kNone;
    // What it was opened in. Steps do not nest in such ranges, so it may outlast that.
    int base = kNone;
    std::int64_t stretch = 0;
    bool is_captured = false, borrows_phase = false;
  };

  struct Thread {
    Thread(Process& process, Track& track) : track(track), steps(process, track) {}

    Track& track;
    TrainingSteps steps;
    std::vector<Range> ranges;
    std::uint64_t part = 0, optimizer = 0;         // the ids of those open ranges
    int backwards = 0, backward_that_is_part = 0;  // depths
  };

  static bool is_current(Thread& thread, const Range& range) {
    return range.stretch == thread.steps.stretch_number() && range.base == thread.steps.phase();
  }

  static void update_phase(Thread& thread, std::int64_t time_ns) {
    const bool is_in_range = !thread.ranges.empty() && is_current(thread, thread.ranges.back());
    thread.track.set_outer_phase(
        is_in_range ? thread.ranges.back().inner_phase : thread.steps.phase(), time_ns);
  }

  bool decode_range(Thread& thread, const RingRecord& record) {
    const std::int64_t time_ns = record.time_ns;
    records::IdRecord fields{};
    switch (record.header.kind) {
      case records::kBackwardBegin:
        if (thread.backwards++ == 0 && backwards_++ == 0) gloo_.begin_backward();
        if (thread.steps.begin("backward", time_ns, true))
          thread.backward_that_is_part = thread.backwards;
        return true;
      case records::kBackwardEnd:
        if (thread.backwards == 0) return true;
        if (thread.backwards == 1 && --backwards_ == 0)
          gloo_.end_backward(time_ns, record.header.value != 0);
        if (thread.backwards-- != thread.backward_that_is_part) return true;
        thread.backward_that_is_part = 0;
        thread.steps.end(time_ns, false);
        return true;
      case records::kCompileBegin:
      case records::kCompileEnd:
        thread.steps.set_compiling(record.header.kind == records::kCompileBegin, time_ns);
        return true;
      case records::kSaveBegin:
        thread.steps.begin_checkpoint(time_ns);
        return true;
      case records::kSaveEnd:
        thread.steps.note_saved(time_ns);
        return true;
      default:
        break;
    }
    if (!record.read(fields)) return false;
    const std::string_view text = record.text<records::IdRecord>();
    if (record.header.kind == records::kVersion) process_.recording().set_version("pytorch", text);
    if (record.header.kind == records::kRangeBegin) begin(thread, fields, text, time_ns);
    if (record.header.kind == records::kRangeEnd) end(thread, fields, time_ns);
    return true;
  }

  void begin(Thread& thread, const records::IdRecord& fields, std::string_view text,
             std::int64_t time_ns) {
    constexpr std::size_t kMaxDepth = 1024;
    if (text.starts_with(records::kOptimizerRange)) {
      if (thread.steps.begin_optimizer(time_ns)) thread.optimizer = fields.id;
      return;
    }
    if (const auto part = part_named(text)) {
      if (thread.steps.begin(*part, time_ns,
                             (fields.header.flags & records::kWithoutGradients) == 0))
        thread.part = fields.id;
      return;
    }
    if (thread.ranges.size() >= kMaxDepth)
      return process_.lose(1, "nvtx-too-many-open",
                           "too many of PyTorch's ranges were open at once");
    if (text.starts_with("Optimizer.zero_grad#")) text = "zero_grad";
    Recording& recording = process_.recording();
    const int name = names_.get(0, text, [&](const std::string& copy) {
      return recording.name(spool::make_name("pytorch", copy.empty() ? "(unnamed)" : copy));
    });
    // Autograd's threads work for the main one.
    const bool borrows = thread.track.outer_phase() == kNone;
    const int parent = (borrows ? process_.main_thread() : thread.track).outer_phase();
    thread.ranges.push_back(
        {fields.id,
         {.start_ns = time_ns, .track = thread.track.index(), .name = name, .phase = parent},
         recording.phase(parent, name),
         thread.steps.phase(),
         thread.steps.stretch_number(),
         process_.window().range_opened(recording.catalog().names[name], time_ns),
         borrows});
  }

  // A range that is tied to a future ends on another thread.
  void end(Thread& own, const records::IdRecord& fields, std::int64_t time_ns) {
    if (own.optimizer == fields.id) {
      own.optimizer = 0;
      return own.steps.end_optimizer(time_ns);
    }
    if (own.part == fields.id) {
      own.part = 0;
      return own.steps.end(time_ns, (fields.header.flags & records::kExhausted) != 0);
    }
    for (auto& [index, thread] : threads_) {
      const auto range = std::ranges::find(thread.ranges, fields.id, &Range::id);
      if (range == thread.ranges.end()) continue;
      if (range->base == thread.steps.stretch_phase()) thread.steps.end_checkpoint(time_ns);
      close(thread, *range, time_ns);
      thread.ranges.erase(range);
      return update_phase(thread, time_ns);
    }
  }

  void close(Thread& thread, Range& range, std::int64_t end_ns) {
    const bool nests = is_current(thread, range);
    // It was opened in a forward pass that was only inferred, and has lasted beyond that.
    if (!nests && range.event.phase == range.base && range.base != kNone &&
        range.stretch == thread.steps.stretch_number())
      process_.recording().phase(range.event.phase = thread.steps.stretch_phase(),
                                 range.event.name);
    range.event.duration_ns = std::max<std::int64_t>(end_ns - range.event.start_ns, 0);
    process_.emit(range.event,
                  nests && !range.borrows_phase ? Nesting::kInsidePhase : Nesting::kApart);
    if (range.is_captured) process_.window().range_closed(end_ns);
  }

  bool decode_gloo(Thread& thread, const RingRecord& record) {
    records::GroupRecord group{};
    records::PostRecord post{};
    records::IdRecord work{};
    switch (record.header.kind) {
      case records::kGroup:
        return record.read(group) && gloo_.define(group, record.text<records::GroupRecord>());
      case records::kPost:
        if (!record.read(post)) return false;
        thread.steps.end_checkpoint(std::min(process_.to_ns(post.start_ticks), record.time_ns));
        update_phase(thread, record.time_ns);
        return gloo_.post(thread.track, post, record.time_ns);
      case records::kWaitBegin:
        if (!record.read(work)) return false;
        gloo_.begin_wait(thread.track, work.id, record.time_ns);
        return true;
      case records::kWaitEnd:
        gloo_.end_wait(thread.track, record.time_ns);
        thread.steps.note_activity(record.time_ns);
        return true;
      case records::kNodeBegin:
      case records::kNodeEnd:
        gloo_.interrupt(thread.track, record.time_ns);
        gloo_.note_node(record.header.kind == records::kNodeBegin, record.time_ns);
        return true;
      default:
        return false;
    }
  }

  Process& process_;
  GlooCalls gloo_;
  NameCache<int> names_;
  std::map<int, Thread> threads_;  // by track
  int backwards_ = 0;              // how many threads are in one
  bool has_finished_gloo_ = false;
};

}  // namespace

std::unique_ptr<Decoder> make_pytorch_decoder(Process& process) {
  return std::make_unique<PyTorchDecoder>(process);
}

}  // namespace rankscope::drain
