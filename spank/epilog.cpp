// The plugin in the job's epilog. The node stays COMPLETING while this waits, so that nothing of
// ours outlives the job.
#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/ask_slurm.hpp"
#include "runtime/step/epilog_waits.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/step_config.hpp"
#include "runtime/wire/layout.hpp"
#include "spank/plugin.hpp"

namespace rankscope::spank {
namespace {

namespace fs = std::filesystem;

constexpr uid_t kNobody = 65534;

struct AgentLock {
  std::filesystem::path path;
  os::UniqueFd file;
  pid_t group;
};

// Forgets each agent that has ended. True if none is left.
bool wait_for_locks(std::vector<AgentLock>& locks, std::int64_t timeout_ns) {
  const std::int64_t deadline_ns = wire::clock_ns() + timeout_ns;
  while (true) {
    std::erase_if(locks, [](const AgentLock& lock) {
      const bool is_free = flock(lock.file.get(), LOCK_EX | LOCK_NB) == 0;
      if (is_free) unlink(lock.path.c_str());
      return is_free;
    });
    if (locks.empty() || wire::clock_ns() > deadline_ns) return locks.empty();
    usleep(20'000);
  }
}

void as_user(uid_t uid, std::int64_t timeout_ns, auto work) {
  const pid_t child = fork();
  if (child != 0) {
    // The user can stop the child, so it is not waited for without end.
    const std::int64_t deadline_ns = wire::clock_ns() + timeout_ns;
    while (child > 0 && waitpid(child, nullptr, WNOHANG) == 0) {
      if (wire::clock_ns() > deadline_ns) return static_cast<void>(kill(child, SIGKILL));
      usleep(1000);
    }
    return;
  }
  try {
    if (setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(uid) == 0) work();
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

// Past it Slurm drains the node. Newer releases do not pass it on to this process.
std::int64_t epilog_timeout_ns() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return 0;
  const os::UniqueFd answer(ends[0]);
  const os::UniqueFd theirs(ends[1]);
  as_user(kNobody, 4 * kSecondNs,
          [&] { os::write_all(theirs.get(), step::ask_slurm({"epilog-timeout"})); });
  return os::to_integer(os::read_all(answer.get())).value_or(0) * kSecondNs;
}

// cgroup.kill also stops a process that keeps forking, but it needs cgroup v2 and Linux 5.14.
void remove_cgroup(const fs::path& cgroup, std::int64_t deadline_ns) {
  os::write_all(os::open_file(cgroup / "cgroup.kill", O_WRONLY).get(), "1");
  std::error_code gone;
  for (const std::string& name : os::list_folder(cgroup)) {
    if (is_directory(cgroup / name, gone)) remove_cgroup(cgroup / name, deadline_ns);
  }
  while (rmdir(cgroup.c_str()) != 0 && errno == EBUSY) {
    const std::string members = os::read_file(cgroup / "cgroup.procs").value_or("");
    for (const std::string_view member : os::split(members, '\n')) {
      if (const pid_t pid = os::to_integer<pid_t>(member).value_or(0); pid > 1) kill(pid, SIGKILL);
    }
    if (wire::clock_ns() > deadline_ns) {
      return slurm_error("rankscope: cannot remove %s: a process will not end", cgroup.c_str());
    }
    usleep(10'000);
  }
}

void remove_cgroups(const std::string& job_id, std::int64_t timeout_ns) {
  const std::int64_t deadline_ns = wire::clock_ns() + timeout_ns;
  const std::string list = os::read_file(step::cgroup_list(job_id)).value_or("");
  for (const fs::path cgroup : os::split(list, '\n')) {
    if (cgroup.empty()) continue;
    remove_cgroup(cgroup, deadline_ns);
    // Under cgroup v1, ours has kept Slurm from removing its own.
    if (cgroup.parent_path().filename() == "job_" + job_id) rmdir(cgroup.parent_path().c_str());
  }
  unlink(step::cgroup_list(job_id).c_str());
}

}  // namespace

void wait_for_agents(spank_t handle) {
  const fs::path folder = step::kAgentLockFolder;
  const std::string job_id = std::to_string(item<std::uint32_t>(handle, S_JOB_ID));
  const std::string prefix = step::agent_lock_prefix(job_id);
  std::vector<AgentLock> locks;
  for (const std::string& name : os::list_folder(folder)) {
    if (!name.starts_with(prefix)) continue;
    const pid_t group = os::to_integer<pid_t>(name.substr(prefix.size())).value_or(0);
    if (group > 1) locks.push_back({folder / name, os::open_file(folder / name, O_RDONLY), group});
  }
  uid_t uid = 0;
  if (locks.empty() || spank_get_item(handle, S_JOB_UID, &uid) != ESPANK_SUCCESS) return;

  const options::Settings settings = step::site_settings(plugin().site_arguments);
  const step::EpilogWaits waits = step::epilog_waits(settings, epilog_timeout_ns());
  // Signals and removals are the user's own, so a recycled id or a planted link can harm no one
  // else.
  const auto signal_agents = [&](int signal) {
    as_user(uid, waits.brief_ns, [&] {
      for (const AgentLock& lock : locks) {
        kill(-lock.group, signal);
        kill(-lock.group, SIGCONT);
      }
    });
  };
  // SIGTERM makes an agent stop writing and save its spool.
  if (!wait_for_locks(locks, waits.merge_ns)) {
    slurm_error("rankscope: ending %zu agents that passed merge-timeout or the epilog's own",
                locks.size());
    signal_agents(SIGTERM);
    if (!wait_for_locks(locks, waits.save_ns)) signal_agents(SIGKILL);
    wait_for_locks(locks, waits.brief_ns);
    for (const AgentLock& lock : locks) unlink(lock.path.c_str());
  }
  remove_cgroups(job_id, waits.brief_ns);
  as_user(uid, waits.brief_ns, [&] { step::remove_leftovers(settings); });
}

}  // namespace rankscope::spank
