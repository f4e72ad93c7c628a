#include "runtime/agent/collector.hpp"

#include <malloc.h>
#include <algorithm>

#include <future>

#include "runtime/agent/affinity.hpp"
#include "runtime/agent/description.hpp"
#include "runtime/os/format.hpp"
#include "runtime/sampling/observers.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kPassPeriodNs = 250'000'000;
constexpr std::int64_t kCheckpointPeriodNs = 5'000'000'000;
constexpr std::int64_t kMaxParcelBytes = 16 << 20;

drain::Recording& described(drain::Recording& recording, const AgentConfig& config,
                            const placement::Topology& topology) {
  recording.catalog().run = describe_run(config);
  recording.catalog().node = describe_node(config, topology);
  return recording;
}

// A core's hardware threads are numbered far apart, but come together here.
std::vector<int> by_place(const placement::CpuSet& cpus, const placement::Topology& topology) {
  std::vector<placement::Cpu> all = topology.cpus();
  std::ranges::stable_sort(all, {}, &placement::Cpu::core);
  std::vector<int> ordered;
  for (const placement::Cpu& cpu : all) {
    if (cpus.contains(cpu.os_index)) ordered.push_back(cpu.os_index);
  }
  return ordered;
}

}  // namespace

Collector::Collector(Loop& loop, const AgentConfig& config, const drain::SessionFolder& folder,
                     const placement::Topology& topology, WaitTally::Send send)
    : loop_(loop),
      config_(config),
      folder_(folder),
      topology_(topology),
      writer_(config.spool_folder()),
      recording_(std::make_unique<drain::Recording>(writer_)),
      session_(std::make_unique<drain::Session>(folder, described(*recording_, config, topology),
                                                config.settings)) {
  waits_.emplace(config, writer_, catalog(),
                 [this, send = std::move(send)](WaitTally::Parcels parcels) {
                   // The last ones must leave before this node reports its end.
                   if (has_ended_) return send(std::move(parcels));
                   loop_.post([send, parcels = std::move(parcels)] { send(parcels); });
                 });
}

void Collector::enqueue(Job job) {
  if (!session_) return;
  if (!thread_.joinable()) return job(*session_, *recording_);
  const std::scoped_lock lock(jobs_mutex_);
  jobs_.push_back(std::move(job));
}

void Collector::post(Job job) {
  enqueue(std::move(job));
  if (thread_.joinable()) folder_.ring_doorbell();
}

void Collector::note(NoteCode code, const std::string& text) {
  post([=](drain::Session&, drain::Recording& recording) { recording.note(code, text); });
}

void Collector::answer(const Snapshots::Request& request) {
  post([this, request](drain::Session& session, drain::Recording& recording) {
    snapshots_.add(request);
    // A node whose tasks have ended still has its part to give.
    if (has_ended_) snapshots_.poll(session, recording, false);
  });
}

void Collector::take_parcel(int link, std::string parcel) {
  const std::int64_t bytes = std::ssize(parcel);
  // The members of a parcel that is dropped stay open, and are counted as missed.
  if (parcel_bytes_ + bytes > kMaxParcelBytes) return;
  parcel_bytes_ += bytes;
  enqueue([this, link, bytes, parcel = std::move(parcel)](drain::Session&, drain::Recording&) {
    parcel_bytes_ -= bytes;
    waits_->receive(link, parcel);
  });
}

void Collector::run_jobs() {
  std::unique_lock lock(jobs_mutex_);
  const std::vector<Job> jobs = std::exchange(jobs_, {});
  lock.unlock();
  for (const Job& job : jobs) job(*session_, *recording_);
}

void Collector::start(const placement::CpuSet& step_cpus, const sampling::GpuChoice& gpus) {
  thread_ = std::thread([this, step_cpus, gpus] {
    run(step_cpus, gpus);
    loop_.post([this] { has_ended_ = true; });
  });
}

void Collector::run(const placement::CpuSet& step_cpus, const sampling::GpuChoice& own_gpus) {
  const options::Settings& settings = config_.settings;
  session_->set_cpus(by_place(step_cpus, topology_));
  waits_->set_cpus(step_cpus.indexes());
  session_->add_observer(make_affinity_observer());
  if ((settings.sources & wire::kMetrics) != 0) {
    session_->add_observer(sampling::make_metrics_observer(*recording_, step_cpus.indexes(),
                                                           own_gpus, settings.interval_ns));
  }
  session_->add_observer(
      sampling::make_call_path_observer(*recording_, settings.sources, settings.sample_rate));
  // Detached, since a sick driver may never answer.
  std::packaged_task list_gpus([own_gpus] { return sampling::list_gpus(own_gpus); });
  auto gpus = list_gpus.get_future();
  std::thread(std::move(list_gpus)).detach();
  const auto take_gpus = [&](std::chrono::seconds timeout) {
    if (!gpus.valid() || gpus.wait_for(timeout) != std::future_status::ready) return;
    for (const GpuRow& gpu : gpus.get()) recording_->gpu(gpu);
  };

  enforce_limits(wire::clock_ns());
  std::int64_t checkpoint_ns = 0;
  while (!is_finishing_) {
    const std::uint32_t rings = folder_.control().doorbell.load();
    run_jobs();
    take_gpus(std::chrono::seconds(0));
    const std::int64_t began_ns = wire::clock_ns();
    const std::int64_t poll_ns = session_->pass();
    writer_.set_drained(began_ns);
    writer_.take_excerpts(catalog().node);
    const std::int64_t now_ns = wire::clock_ns();
    enforce_limits(now_ns);
    const std::int64_t snapshot_ns =
        snapshots_.poll(*session_, *recording_, progress_.is_progressing());
    if (now_ns >= checkpoint_ns) {
      // Sooner in a young run, and later where the catalog is slow to write.
      const std::int64_t cpu_ns = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID);
      checkpoint();
      if (progress_.measure(catalog(), now_ns) && progress_.has_begun()) has_progressed_ = true;
      const std::int64_t cost_ns = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
      const std::int64_t age_ns = now_ns - config_.launch.start_ns;
      checkpoint_ns =
          now_ns + std::max(std::clamp(age_ns / 2, 2 * kPassPeriodNs,
                                       std::min(kCheckpointPeriodNs, config_.progress_period_ns())),
                            200 * cost_ns);
    }
    if (is_finishing_) break;
    wait_for_pass(rings, std::min(snapshot_ns, wire::clock_ns() + kPassPeriodNs), poll_ns);
  }
  run_jobs();
  session_->finish();
  take_gpus(std::chrono::seconds(2));
}

// Each pass begins with cold caches, so where records are many, a sampler's turn brings none.
void Collector::wait_for_pass(std::uint32_t rings, std::int64_t latest_ns, std::int64_t poll_ns) {
  const std::int64_t pass_ns = std::min(latest_ns, session_->next_pass_ns().value_or(poll_ns));
  while (true) {
    const bool has_worked = waits_->work();
    if (!has_worked)
      folder_.wait_for_doorbell(rings, std::min(pass_ns, poll_ns) - wire::clock_ns());
    const std::int64_t now_ns = wire::clock_ns();
    if (now_ns >= pass_ns || folder_.control().doorbell.load() != rings) return;
    if (!has_worked || now_ns >= poll_ns) poll_ns = session_->poll_observers(now_ns);
  }
}

void Collector::enforce_limits(std::int64_t now_ns) {
  const options::Settings& settings = config_.settings;
  if (settings.last_ns) writer_.forget_before(now_ns - *settings.last_ns);
  const bool has_too_many_metrics = budget_.update(writer_, now_ns);
  waits_->update(now_ns);
  if (!has_too_many_metrics) return;
  session_->thin_metrics();
  recording_->note("metrics-thinned",
                   "metrics came less often as the run went on, to fit the spool's budget");
}

void Collector::finish() {
  is_finishing_ = true;
  folder_.ring_doorbell();
  // Symbols can take long to read, and a silent agent is taken for dead.
  loop_.run_until([this] { return has_ended_; });
  thread_.join();
  run_jobs();
  waits_->finish();
  catalog().node.finished = true;
  checkpoint();
}

void Collector::checkpoint() {
  writer_.flush();
  writer_.describe_gap(catalog().node);
  if (!writer_.failure().empty()) {
    recording_->note("spool-failed", writer_.failure());
  }
  std::vector<std::int64_t> losses(catalog().processes.size());
  for (int track = 0; track < std::ssize(catalog().tracks); ++track) {
    losses[catalog().tracks[track].process] += writer_.lost_events(track);
  }
  session_->publish(losses);
  waits_->publish();
  add_placement_evidence(topology_, catalog());
  note_ranks_elsewhere(config_, session_->ranks(), catalog());
  if (controllers_outcome_) {
    catalog().node.ending = {controllers_outcome_->text(), catalog().node.end_ns, true};
  }
  writer_.checkpoint(catalog());
}

void Collector::release() {
  writer_.set_tap({});
  waits_.reset();
  session_.reset();
  recording_.reset();
  malloc_trim(0);
}

// A script that only starts steps has nothing to show. In one that starts none, samples are enough.
bool Collector::is_worth_a_file() const {
  constexpr std::int64_t kShortestSampledNs = 2 * kSecondNs;
  const spool::Catalog& recorded = recording_->catalog();
  const bool starts_steps = std::ranges::any_of(recorded.processes, [](const ProcessRow& process) {
    const std::string program = process.command.substr(0, process.command.find(' '));
    const std::string name = program.substr(program.rfind('/') + 1);
    return name == "srun" || name == "rankscope";
  });
  const bool is_sampled = (config_.settings.sources & (wire::kStacks | wire::kCpu)) != 0 &&
                          wire::clock_ns() - recorded.node.start_ns >= kShortestSampledNs;
  return (is_sampled && !starts_steps) ||
         std::ranges::any_of(session_->ranks().processes(),
                             [](const auto& process) { return process->has_events(); });
}

}  // namespace rankscope::agent
