#include "runtime/sampling/call_paths/sample_writer.hpp"

#include <fmt/format.h>

#include "runtime/os/text.hpp"
#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {
namespace {

// A hang is explained from main threads' last rows, which a window must not cut off.
constexpr std::int64_t kShortRunNs = kSecondNs / 2, kLongestRunNs = 30 * kSecondNs;

}  // namespace

void SampleWriter::add(drain::Process& owner, int pid, int thread_id, const spool::Sample& sample) {
  waiting_.push_back({&owner, &track_of(owner, pid, thread_id), sample});
}

const drain::Track& SampleWriter::track_of(drain::Process& owner, int pid, int thread_id) {
  const std::pair key(owner.index(), thread_id);
  if (tracks_.contains(key) || tracks_.size() >= drain::kMaxTracks) return owner.thread(thread_id);
  tracks_.insert(key);
  const drain::Track& track = owner.thread(thread_id);
  if (pid != owner.row().pid) {
    const std::string name = KernelFile(fmt::format("/proc/{}/comm", pid)).read_line();
    owner.set_label(track, os::trimmed(fmt::format("child {} {}", pid, name)));
  }
  return track;
}

void SampleWriter::write_until(std::int64_t time_ns) {
  for (const Entry& entry : std::exchange(waiting_, {})) {
    entry.sample.time_ns <= time_ns ? write(entry) : waiting_.push_back(entry);
  }
  std::erase_if(runs_, [&](const auto& run) {
    const auto& [owner, track, sample] = run.second.entry;
    const bool has_ended = time_ns - sample.time_ns - sample.wait_ns > 4 * kSecondNs;
    if (has_ended && sample.wait_ns > 0) owner->emit(sample);
    return has_ended;
  });
}

void SampleWriter::write(Entry entry) {
  auto& [owner, track, sample] = entry;
  if (!owner->window().keeps(sample.time_ns, sample.time_ns)) return;
  sample.track = track->index();
  // Worker threads seldom open ranges: they work for the one that the main thread is in.
  sample.phase = track->phase_at(sample.time_ns);
  const bool is_main = track == &owner->main_thread();
  if (sample.phase == kNone && !is_main)
    sample.phase = owner->main_thread().phase_at(sample.time_ns);
  const auto run = runs_.find(sample.track);
  std::int64_t since_ns = sample.time_ns;
  if (run != runs_.end()) {
    spool::Sample& open = run->second.entry.sample;
    if (open.stack == sample.stack && open.state == sample.state) {
      since_ns = run->second.since_ns;
      const std::int64_t idle_ns = is_main ? 0 : sample.time_ns - since_ns;
      // A helper that has slept through many phases is in none of them.
      if (idle_ns > kShortRunNs) sample.phase = kNone;
      if (open.phase == sample.phase &&
          open.wait_ns < std::clamp(idle_ns, kShortRunNs, kLongestRunNs) && sample.weight_ns == 0) {
        open.wait_ns += sample.wait_ns;
        return;
      }
    }
    owner->emit(open);
    runs_.erase(run);
  }
  if (sample.weight_ns > 0) return owner->emit(sample);
  runs_.emplace(sample.track, Run{entry, since_ns});
}

void SampleWriter::finish() { write_until(std::numeric_limits<std::int64_t>::max() / 2); }

}  // namespace rankscope::sampling
