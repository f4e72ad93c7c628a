// What GPU work waits for, and what waits for it: launches, stream order and synchronisations.
#include "runtime/analysis/replay/replay.hpp"

namespace rankscope::analysis {
namespace {

// By the GPU's clock, work can end a little after the call that waited for it has returned.
constexpr std::int64_t kEndSkewNs = 20'000;
// A gap on a stream, or a CUDA call, that is longer than these may have waited for other work.
constexpr std::int64_t kLongGapNs = 10'000, kLongCallNs = 50'000;
constexpr std::size_t kMaxLaunches = std::size_t{1} << 18;

}  // namespace

Replay::CudaCall Replay::classify(const Name& name) {
  const auto has = [&](const char* part) { return name.text.find(part) != std::string::npos; };
  if (name.activity != Activity::kCuda) return CudaCall::kOther;
  if (has("Synchronize")) return CudaCall::kSynchronize;
  if (has("Memcpy") && !has("Async")) return CudaCall::kCopyAndWait;
  return has("Launch") || has("Memcpy") || has("Memset") ? CudaCall::kLaunch : CudaCall::kOther;
}

void Replay::note_launch(Track& thread, const Event& event) {
  note_progress(thread, event.start_ns);
  if (cuda_calls_[event.name] == CudaCall::kSynchronize) return;
  thread.streak = {};
  Process& process = processes_[thread.process];
  process.launcher = event.track;
  if (!is_main(thread)) process.helper = event.track;
  if (event.correlation < 0) return;
  // A launch that is captured into a graph has no work to take it away.
  if (launches_.size() >= kMaxLaunches) launches_.clear();
  const auto [entry, is_new] = launches_.try_emplace(event.correlation);
  if (!is_new) return;
  entry->second = {moment_of(thread, event.start_ns), {}, event.correlation};
  for (std::size_t index = 0; index < watches_.size(); ++index)
    entry->second.steps[index] = static_cast<std::int32_t>(watches_[index]->step_of(thread.rank));
}

void Replay::begin_cuda_call(Track& thread, const Event& event) {
  if (cuda_calls_[event.name] < CudaCall::kSynchronize &&
      event.end_ns - event.start_ns < kLongCallNs) {
    return open(thread, event,
                pieces_.find({thread.rank, setting_.phases.fold(event.phase), event.name}));
  }
  begin_call(thread, event, Piece::Use::kHostWork);
  processes_[thread.process].syncing.push_back(event.track);
}

// A profile does not say which stream or event a call waited for. It is taken to be the last work
// to end before the call did.
void Replay::finish_cuda_call(Track& thread) {
  const Call& call = thread.call;
  Process& process = processes_[thread.process];
  std::erase(process.syncing, row_of(thread));
  const std::string& text = profile_.names[call.name].text;
  const bool waits_for_all = text.starts_with("cudaDeviceSync") || text.starts_with("cuCtxSync");
  Dependences dependences;
  for (const std::int32_t row : process.streams) {
    const Moment* done = last_done(tracks_[row], call.end_ns + kEndSkewNs);
    if (done != nullptr) waits_for_all ? dependences.need(*done) : dependences.suspect(*done);
  }
  if (cuda_calls_[call.name] >= CudaCall::kSynchronize) dependences.need(dependences.likely.moment);
  dependences.decide(call.start_ns, call.end_ns);
  resume(thread, dependences, thread.now);
}

const Moment* Replay::last_done(Track& stream, std::int64_t by_ns) {
  if (stream.call.name < 0) return nullptr;
  finish_if_ended(stream, by_ns);
  const Moment& done = stream.call.is_open || stream.now.time_ns > by_ns ? stream.done : stream.now;
  return done.time_ns != kNever && done.time_ns <= by_ns ? &done : nullptr;
}

void Replay::begin_gpu_work(Track& stream, const Event& event) {
  Process& process = processes_[stream.process];
  // A stream remembers only its last work, so calls that waited for earlier work are settled now.
  for (std::size_t index = process.syncing.size(); index-- > 0;) {
    if (index < process.syncing.size())
      finish_if_ended(tracks_[process.syncing[index]], event.start_ns - kEndSkewNs);
  }
  if (stream.call.is_open) finish_call(stream);

  Dependences dependences;
  if (stream.call.name >= 0) dependences.need(stream.done = stream.now);
  if (auto launch = launches_.extract(event.correlation))
    process.graph = std::move(launch.mapped());
  const bool has_launch = event.correlation >= 0 && process.graph.correlation == event.correlation;
  stream.steps.fill(kNone);
  if (has_launch) {
    dependences.need(process.graph.moment);
    stream.steps = process.graph.steps;
  }
  const auto is_unexplained = [&] {
    return event.start_ns - dependences.needed.moment.time_ns > kLongGapNs;
  };
  if (is_unexplained()) {
    // Which stream waits for which is not recorded, so it is told by work that ends just before.
    for (const std::int32_t row : process.streams) {
      const Moment* done = row != event.track ? last_done(tracks_[row], event.start_ns) : nullptr;
      if (done != nullptr) dependences.suspect(*done);
    }
    const bool is_first = dependences.needed.moment.time_ns == kNever;
    dependences.decide(is_first ? event.start_ns - 2 * kLongGapNs : kNever, event.start_ns);
  }
  // By the GPU's clock, work can start before its launch has been seen.
  if (!has_launch && is_unexplained() && process.launcher >= 0)
    dependences.need(moment_of(tracks_[process.launcher], event.start_ns));

  stream.has_started = true;
  const Moment& needed = dependences.needed.moment;
  stream.now = needed.time_ns != kNever ? needed : Moment::at(event.start_ns);
  bridge(stream.now, stream.rank, event.start_ns);
  const Activity kind = profile_.names[event.name].activity;
  begin_call(stream, event, kind == Activity::kNccl ? Piece::Use::kTransfer : Piece::Use::kGpuWork);
  if (kind != Activity::kNccl) return;
  meetings_.take(event, stream.call.tickets);
  arrive(stream);
}

}  // namespace rankscope::analysis
