// rankscope-launch [JOB UID GID GROUP...]: detaches, and becomes the agent. With arguments it is
// run by slurmstepd, and is the only program of rankscope's that runs as root. It reads nothing of
// the user's.
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <syslog.h>

#include <cstdio>
#include <cstring>
#include <exception>

#include "runtime/launch/cgroups.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/start_agent.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

void close_inherited_descriptors() {
  for (const std::string& name : os::list_folder("/proc/self/fd")) {
    const int fd = os::to_integer<int>(name).value_or(0);
    if (fd > kAgentChannelFd && fd != kLauncherChannelFd) close(fd);
  }
}

// The agent inherits the lock, read-only, and the epilog waits for it.
void take_job_lock(const std::string& job_id) {
  const fs::path folder = kAgentLockFolder;
  const std::string prefix = agent_lock_prefix(job_id);
  os::make_private_folder(folder);
  for (const std::string& name : os::list_folder(folder)) {
    if (!name.starts_with(prefix) || folder / name == cgroup_list(job_id)) continue;
    const os::UniqueFd earlier = os::open_file(folder / name, O_RDONLY);
    if (flock(earlier.get(), LOCK_EX | LOCK_NB) == 0) unlink((folder / name).c_str());
  }
  const std::string name = prefix + std::to_string(getpid());
  const fs::path draft = folder / ("." + name);
  os::UniqueFd lock(open(draft.c_str(), O_RDONLY | O_CREAT, 0600));
  if (!lock || flock(lock.get(), LOCK_EX) != 0 ||
      rename(draft.c_str(), (folder / name).c_str()) != 0) {
    os::throw_errno("cannot lock " + (folder / name).string());
  }
  if (lock.get() == kAgentLockFd) {
    lock.release();
  } else {
    dup2(lock.get(), kAgentLockFd);
  }
}

void become_user(const std::vector<std::string>& arguments) {
  std::vector<gid_t> ids;
  for (std::size_t index = 1; index < arguments.size(); ++index) {
    ids.push_back(os::to_integer<gid_t>(arguments[index]).value());
  }
  const uid_t uid = ids.at(0);
  const gid_t gid = ids.at(1);
  if (setgroups(ids.size() - 2, ids.data() + 2) != 0 || setresgid(gid, gid, gid) != 0 ||
      setresuid(uid, uid, uid) != 0) {
    os::throw_errno("cannot become user " + std::to_string(uid));
  }
}

void reset_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK, RLIMIT_FSIZE, RLIMIT_CPU, RLIMIT_AS,
                              RLIMIT_DATA, RLIMIT_CORE}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = resource == RLIMIT_CORE ? 0 : limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

void become_agent(const std::vector<std::string>& arguments) {
  const std::string agent = os::private_file("rankscope-agent");
  close_inherited_descriptors();
  setsid();
  if (chdir("/") != 0) os::throw_errno("chdir");
  reset_limits();
  ipc::Channel starter{os::UniqueFd(kLauncherChannelFd)};
  const auto next = [&] { return starter.receive(-1).value_or(ipc::Received()).fields; };
  const options::Settings settings =
      site_settings(next().as<ipc::Launch>().value_or(ipc::Launch()).site_arguments);
  if (!arguments.empty()) {
    take_job_lock(arguments[0]);
    const auto job = next().as<ipc::JobIsConfined>();
    if (!job) return;  // The step failed before it had a task.
    launch::confine_self(arguments[0], job->cgroups, settings);
    // slurmstepd's -1000 is inherited. Short of memory, the kernel should take us before the job.
    os::write_all(os::open_file("/proc/self/oom_score_adj", O_WRONLY).get(), "500");
    become_user(arguments);
  }
  starter = {};
  for (const std::string& assignment : settings.agent_variables) {
    const auto [name, value] = os::split_assignment(assignment);
    setenv(name.c_str(), value.c_str(), 1);
  }
  execl(agent.c_str(), agent.c_str(), nullptr);
  os::throw_errno("cannot start " + agent);
}

}  // namespace
}  // namespace rankscope::step

int main(int count, char** arguments) {
  if (const pid_t child = fork(); child != 0) return child > 0 ? 0 : 1;
  try {
    openlog("rankscope", 0, LOG_DAEMON);
    rankscope::step::become_agent({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    syslog(LOG_ERR, "%s", error.what());
  }
  return 1;
}
