#include "runtime/agent/task_registry.hpp"
#include "runtime/os/process.hpp"
#include "runtime/os/text.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

namespace rankscope::agent {
namespace {

// Tasks start together. One that is later than this has a plan made without it, and stays put.
constexpr std::int64_t kStragglerNs = 10'000'000'000;
constexpr std::int64_t kHoldFailedTaskNs = 2'000'000'000;

}  // namespace

TaskRegistry::TaskRegistry(Loop& loop, Setup setup, ipc::Channel first)
    : loop_(loop),
      setup_(std::move(setup)),
      session_folder_(os::open_file(setup_.session_path, O_PATH | O_DIRECTORY)) {
  add_connection(std::move(first));
  if (setup_.config.launch.mode != "run" || setup_.config.launch.local_task_count == 1) return;
  listener_ = ipc::Channel::listen(setup_.session_name);
  loop.watch(listener_.get(), [this] {
    ipc::Channel channel = ipc::Channel::accept(listener_.get());
    if (!channel.is_open()) return;
    setup_.supervisor.send(ipc::AddListener(), channel.fd(), 1000);
    add_connection(std::move(channel));
  });
}

void TaskRegistry::add_connection(ipc::Channel channel) {
  Connection& connection = connections_.emplace_back(Connection{std::move(channel)});
  loop_.watch(connection.channel.fd(), [this, &connection] { read_from(connection); });
}

void TaskRegistry::read_from(Connection& connection) {
  while (auto message = connection.channel.receive(0)) {
    if (const auto exit = message->fields.as<ipc::TaskExit>()) take_exit(connection, *exit);
    const auto request = message->fields.as<ipc::TaskRequest>();
    if (!request) continue;
    waiting_.push_back({*request, ipc::Channel(std::move(message->descriptor))});
    connection.task = waiting_.back().request.task;
    if (is_placed_) answer(std::exchange(waiting_, {}), false);
  }
  if (!connection.channel.is_open()) loop_.unwatch(connection.channel.fd());
}

placement::CpuSet TaskRegistry::place() {
  const auto have_all_come = [this] {
    return std::ssize(waiting_) + std::ssize(tasks_) >= setup_.config.launch.local_task_count ||
           !connections_.front().channel.is_open();
  };
  loop_.run_until([&] { return !waiting_.empty() || have_all_come(); });
  const bool are_all_here = loop_.run_until(have_all_come, kStragglerNs);
  std::ranges::sort(waiting_, {}, [](const WaitingTask& task) { return task.request.task; });
  answer(std::exchange(waiting_, {}), are_all_here);
  is_placed_ = true;
  return step_cpus_;
}

void TaskRegistry::answer(std::vector<WaitingTask> waiting, bool may_move) {
  std::vector<ipc::TaskRequest> requests;
  requests.reserve(waiting.size());
  for (const WaitingTask& task : waiting) requests.push_back(task.request);
  NodeBinding binding = bind_tasks(setup_.topology, setup_.config, requests, may_move);
  const std::uint32_t sources = setup_.config.settings.sources;
  step_cpus_ |= binding.step_cpus;

  for (std::size_t index = 0; index < waiting.size(); ++index) {
    const ipc::TaskRequest& request = requests[index];
    auto& [reply, row] = binding.tasks[index];
    add_own_gpus(request);
    reply.sources = sources;
    reply.notices = std::exchange(setup_.notices, {});
    reply.session_folder = setup_.session_name;
    node_name_ = request.node_name;
    row.start_ns = wire::clock_ns();
    waiting[index].channel.send(reply, session_folder_.get());
    publish(tasks_[request.task] = {row, request.pid});
    // A task in a namespace of its own tells a number that means another process here.
    if (waiting[index].channel.maker() == request.pid)
      start_times_[request.task] = os::start_time_of(request.pid);

    ipc::Channel& channel = unconfirmed_[request.task] = std::move(waiting[index].channel);
    loop_.watch(channel.fd(),
                [this, task = request.task, &channel] { take_binding(task, channel); });
    for (const std::string& variable : request.taken_injections) {
      if ((sources & (variable.starts_with("NVTX") ? wire::kNvtx : wire::kCuda)) == 0) continue;
      setup_.collector.note(
          "injection-taken",
          variable + " names another tool, so rankscope does not record " + variable.substr(0, 4));
    }
  }
  if (!binding.failure.empty()) {
    setup_.collector.note("binding-not-planned",
                          "the ranks were left where they were: " + binding.failure);
  }
  setup_.collector.post([cpus = step_cpus_.to_string(), pool = binding.shared_pool.to_string()](
                            drain::Session&, drain::Recording& recording) {
    recording.catalog().node.step_cpuset = cpus;
    recording.catalog().node.shared_pool = pool;
  });
}

// Under Slurm the numbers in CUDA_VISIBLE_DEVICES may count within a device cgroup, so only UUIDs
// are taken from there.
void TaskRegistry::add_own_gpus(const ipc::TaskRequest& request) {
  const bool is_in_slurm = !setup_.config.step.job_id.empty();
  const std::string given = request.step_gpus.empty() ? request.job_gpus : request.step_gpus;
  for (const std::string_view gpu : os::split(given, ',')) gpus_.names.emplace(os::trimmed(gpu));
  for (const std::string_view gpu : os::split(request.visible_gpus, ',')) {
    if (!is_in_slurm || gpu.starts_with("GPU-")) gpus_.names.emplace(os::trimmed(gpu));
  }
  gpus_.is_all = gpus_.is_all || (!is_in_slurm && !request.has_visible_gpus);
}

void TaskRegistry::take_binding(int task, ipc::Channel& channel) {
  if (const auto message =
          channel.receive(0).value_or(ipc::Received()).fields.as<ipc::TaskBound>()) {
    const ipc::TaskBound& bound = *message;
    const placement::CpuSet cpus = cpus_of_mask(bound.cpu_mask);
    spool::Rank& row = tasks_.at(task).row;
    row.cpuset = cpus.to_string();
    row.numa_set = setup_.topology.numa_of(cpus).to_string();
    if (bound.cpu_error != 0) row.bound_by = Binder("launcher").text();
    // With one NUMA node, a refused memory policy changes nothing.
    const bool has_choice = setup_.topology.numa_of(setup_.topology.all_cpus()).size() > 1;
    if (bound.cpu_error != 0 || (bound.memory_error != 0 && has_choice)) {
      setup_.collector.note(
          "binding-refused",
          std::string("the kernel refused to bind a task's ") +
              (bound.cpu_error != 0 ? "CPUs (" : "memory (") +
              std::strerror(bound.cpu_error != 0 ? bound.cpu_error : bound.memory_error) +
              "), so it ran as the launcher had placed it");
    }
    publish(tasks_.at(task));
  }
  loop_.unwatch(channel.fd());
  unconfirmed_.erase(task);
}

void TaskRegistry::take_exit(Connection& connection, const ipc::TaskExit& exit) {
  const int id = exit.task;
  if (const auto waiting = unconfirmed_.find(id); waiting != unconfirmed_.end()) {
    take_binding(id, waiting->second);
  }
  drain::Task& task = tasks_
                          .try_emplace(id, drain::Task{{.task = id,
                                                        .bound_by = Binder("launcher").text(),
                                                        .start_ns = exit.end_ns}})
                          .first->second;
  task.wait_status = exit.wait_status;
  task.was_told_to_stop = exit.was_told_to_stop;
  task.row.end_ns = exit.end_ns;
  publish(task);
  connection.task = id;
  if (setup_.config.launch.mode != "run" || setup_.config.launch.task_count == 1) return;

  // The others may be waiting for this rank, until the launcher hears of its end and stops them.
  loop_.after(kHoldFailedTaskNs, [this, id, &connection] {
    setup_.collector.post([this, id, &connection](drain::Session& session, drain::Recording&) {
      if (!session.ranks().ended_badly(id)) return;
      loop_.post([this, &connection] {
        if (!holds_tasks_) connection.channel.send(ipc::ReleaseTask());
      });
    });
  });
}

void TaskRegistry::publish(const drain::Task& task) {
  setup_.collector.post(
      [task](drain::Session& session, drain::Recording&) { session.ranks().set_task(task); });
}

bool TaskRegistry::have_all_ended() const {
  // slurmstepd closes its channel only after it has also ended whatever the tasks left running.
  const bool waits_for_close = setup_.config.launch.mode != "run";
  return std::ranges::all_of(connections_, [&](const Connection& connection) {
    const auto task = tasks_.find(connection.task);
    return !connection.channel.is_open() ||
           (!waits_for_close && task != tasks_.end() && task->second.wait_status);
  });
}

std::vector<int> TaskRegistry::running_pids() const {
  std::vector<int> pids;
  for (const auto& [id, task] : tasks_) {
    if (!task.wait_status && start_times_.contains(id) && !start_times_.at(id).empty() &&
        start_times_.at(id) == os::start_time_of(task.pid))
      pids.push_back(task.pid);
  }
  return pids;
}

void TaskRegistry::wait_for_end() {
  loop_.run_until([this] { return have_all_ended(); });
}

}  // namespace rankscope::agent
