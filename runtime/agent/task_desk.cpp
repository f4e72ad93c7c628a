#include "runtime/agent/task_desk.hpp"

#include <algorithm>
#include <cstring>

namespace rankscope::agent {
namespace {

// Tasks start together. One that is later than this has a plan made without it, and stays put.
constexpr std::int64_t kStragglerNs = 10'000'000'000;
constexpr std::int64_t kHoldFailedTaskNs = 2'000'000'000;

}  // namespace

TaskDesk::TaskDesk(Loop& loop, Setup setup, step::Channel first)
    : loop_(loop), setup_(std::move(setup)) {
  add_connection(std::move(first));
  if (setup_.assignment.launch.mode != "run" || setup_.assignment.launch.local_task_count == 1)
    return;
  listener_ = step::Channel::listen(setup_.session_folder);
  loop.watch(listener_.get(), [this] {
    step::Channel channel = step::Channel::accept(listener_.get());
    if (!channel.is_open()) return;
    setup_.keeper.send(step::Fields("listener"), channel.fd(), 1000);
    add_connection(std::move(channel));
  });
}

void TaskDesk::add_connection(step::Channel channel) {
  Connection& connection = connections_.emplace_back(Connection{std::move(channel)});
  loop_.watch(connection.channel.fd(), [this, &connection] { read_from(connection); });
}

void TaskDesk::read_from(Connection& connection) {
  while (auto message = connection.channel.receive(0)) {
    if (message->fields.kind() == "exit") take_exit(connection, message->fields);
    if (message->fields.kind() != step::TaskHello::kKind) continue;
    applicants_.push_back({step::from_fields<step::TaskHello>(message->fields),
                           step::Channel(std::move(message->descriptor))});
    connection.task = applicants_.back().hello.task;
    if (is_placed_) answer(std::exchange(applicants_, {}), false);
  }
  if (!connection.channel.is_open()) loop_.unwatch(connection.channel.fd());
}

placement::CpuSet TaskDesk::place() {
  const auto have_all_come = [this] {
    return std::ssize(applicants_) + std::ssize(tasks_) >=
               setup_.assignment.launch.local_task_count ||
           !connections_.front().channel.is_open();
  };
  loop_.run_until([&] { return !applicants_.empty() || have_all_come(); });
  const bool are_all_here = loop_.run_until(have_all_come, kStragglerNs);
  std::ranges::sort(applicants_, {},
                    [](const Applicant& applicant) { return applicant.hello.task; });
  answer(std::exchange(applicants_, {}), are_all_here);
  is_placed_ = true;
  return step_cpus_;
}

void TaskDesk::answer(std::vector<Applicant> applicants, bool may_move) {
  std::vector<step::TaskHello> hellos;
  hellos.reserve(applicants.size());
  for (const Applicant& applicant : applicants) hellos.push_back(applicant.hello);
  NodeBinding binding = bind_tasks(setup_.topology, setup_.assignment, hellos, may_move);
  const std::uint32_t sources = setup_.assignment.settings.sources;
  step_cpus_ |= binding.step_cpus;

  for (std::size_t index = 0; index < applicants.size(); ++index) {
    const step::TaskHello& hello = hellos[index];
    auto& [orders, row] = binding.tasks[index];
    orders.sources = sources;
    orders.notices = std::exchange(setup_.notices, {});
    orders.variables.push_back(std::string(wire::kSessionVariable) + "=" +
                               std::to_string(hello.task) + "," + std::to_string(sources) + "," +
                               setup_.session_folder);
    row.start_ns = wire::clock_ns();
    applicants[index].channel.send(step::to_fields(orders));
    publish(tasks_[hello.task] = {row, hello.pid});

    step::Channel& channel = unconfirmed_[hello.task] = std::move(applicants[index].channel);
    loop_.watch(channel.fd(), [this, task = hello.task, &channel] { take_binding(task, channel); });
    for (const std::string& variable : hello.taken_injections) {
      if ((sources & (variable.starts_with("NVTX") ? wire::kNvtx : wire::kCuda)) == 0) continue;
      setup_.collector.note(
          wire::Severity::kWarning, "injection-taken",
          variable + " names another tool, so rankscope does not record " + variable.substr(0, 4));
    }
  }
  if (!binding.failure.empty()) {
    setup_.collector.note(wire::Severity::kWarning, "binding-not-planned",
                          "the ranks were left where they were: " + binding.failure);
  }
  setup_.collector.post([cpus = step_cpus_.to_string(), pool = binding.shared_pool.to_string()](
                            drain::Session&, drain::Recording& recording) {
    recording.catalog().node.step_cpuset = cpus;
    recording.catalog().node.shared_pool = pool;
  });
}

void TaskDesk::take_binding(int task, step::Channel& channel) {
  if (const auto message = channel.receive(0)) {
    const auto bound = step::from_fields<step::TaskBound>(message->fields);
    const placement::CpuSet cpus = cpus_of_mask(bound.cpu_mask);
    spool::Rank& row = tasks_.at(task).row;
    row.cpuset = cpus.to_string();
    row.numa_set = setup_.topology.numa_of(cpus).to_string();
    if (bound.cpu_error != 0) row.bound_by = "launcher";
    // With one NUMA node, a refused memory policy changes nothing.
    const bool has_choice = setup_.topology.numa_of(setup_.topology.all_cpus()).size() > 1;
    if (bound.cpu_error != 0 || (bound.memory_error != 0 && has_choice)) {
      setup_.collector.note(
          wire::Severity::kWarning, "binding-refused",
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

void TaskDesk::take_exit(Connection& connection, const step::Fields& exit) {
  const int id = static_cast<int>(exit.number("task"));
  const std::int64_t end_ns = exit.number("at");
  if (const auto waiting = unconfirmed_.find(id); waiting != unconfirmed_.end()) {
    take_binding(id, waiting->second);
  }
  drain::Task& task =
      tasks_.try_emplace(id, drain::Task{{.task = id, .bound_by = "launcher", .start_ns = end_ns}})
          .first->second;
  task.wait_status = static_cast<int>(exit.number("status"));
  task.was_told_to_stop = exit.number("stopped") != 0;
  task.row.end_ns = end_ns;
  publish(task);
  connection.task = id;
  if (setup_.assignment.launch.mode != "run" || setup_.assignment.launch.task_count == 1) return;

  // The others may be waiting for this rank, until the launcher hears of its end and stops them.
  loop_.after(kHoldFailedTaskNs, [this, id, &connection] {
    setup_.collector.post([this, id, &connection](drain::Session& session, drain::Recording&) {
      if (!session.ranks().ended_badly(id)) return;
      loop_.post([this, &connection] {
        if (!holds_tasks_) connection.channel.send(step::Fields("release"));
      });
    });
  });
}

void TaskDesk::publish(const drain::Task& task) {
  setup_.collector.post(
      [task](drain::Session& session, drain::Recording&) { session.ranks().set_task(task); });
}

bool TaskDesk::have_all_ended() const {
  // slurmstepd closes its channel only after it has also ended whatever the tasks left running.
  const bool waits_for_close = setup_.assignment.launch.mode != "run";
  return std::ranges::all_of(connections_, [&](const Connection& connection) {
    const auto task = tasks_.find(connection.task);
    return !connection.channel.is_open() ||
           (!waits_for_close && task != tasks_.end() && task->second.wait_status);
  });
}

void TaskDesk::wait_for_end() {
  loop_.run_until([this] { return have_all_ended(); });
}

}  // namespace rankscope::agent
