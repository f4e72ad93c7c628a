// The plugin in the job's epilog. The node stays COMPLETING while this waits, so that nothing of
// ours outlives the job.
#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/step_config.hpp"
#include "runtime/wire/layout.hpp"
#include "spank/plugin.hpp"

namespace rankscope::spank {
namespace {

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

// Signals and removals are the user's own, so a recycled id or a planted link can harm no one else.
void as_job_user(spank_t handle, auto work) {
  constexpr unsigned kMaxSeconds = 10;
  uid_t uid = 0;
  if (spank_get_item(handle, S_JOB_UID, &uid) != ESPANK_SUCCESS) return;
  constexpr gid_t kNoGroup = 65534;
  const pid_t child = fork();
  if (child != 0) {
    // The user can stop the child, so it is not waited for without end.
    const std::int64_t deadline_ns = wire::clock_ns() + kMaxSeconds * 1'000'000'000L;
    while (child > 0 && waitpid(child, nullptr, WNOHANG) == 0) {
      if (wire::clock_ns() > deadline_ns) return static_cast<void>(kill(child, SIGKILL));
      usleep(1000);
    }
    return;
  }
  try {
    if (setgroups(0, nullptr) == 0 && setgid(kNoGroup) == 0 && setuid(uid) == 0) work();
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

void wait_for_agents(spank_t handle) {
  const std::filesystem::path folder = step::kAgentLockFolder;
  const std::string prefix =
      step::agent_lock_prefix(std::to_string(item<std::uint32_t>(handle, S_JOB_ID)));
  std::vector<AgentLock> locks;
  for (const std::string& name : os::list_folder(folder)) {
    if (!name.starts_with(prefix)) continue;
    const pid_t group = os::to_integer<pid_t>(name.substr(prefix.size())).value_or(0);
    if (group > 1) locks.push_back({folder / name, os::open_file(folder / name, O_RDONLY), group});
  }
  if (locks.empty()) return;

  const options::Settings settings = step::site_settings(plugin().site_arguments);
  const auto signal_agents = [&](int signal) {
    as_job_user(handle, [&] {
      for (const AgentLock& lock : locks) kill(-lock.group, signal);
    });
  };
  // SIGTERM makes an agent stop writing and save its spool.
  if (!wait_for_locks(locks, settings.merge_timeout_ns + settings.peer_timeout_ns)) {
    slurm_error("rankscope: ending %zu agents that passed merge-timeout", locks.size());
    signal_agents(SIGTERM);
    signal_agents(SIGCONT);
    if (!wait_for_locks(locks, settings.peer_timeout_ns)) signal_agents(SIGKILL);
    wait_for_locks(locks, 1'000'000'000);
    for (const AgentLock& lock : locks) unlink(lock.path.c_str());
  }
  as_job_user(handle, [&] { step::remove_leftovers(settings); });
}

}  // namespace rankscope::spank
