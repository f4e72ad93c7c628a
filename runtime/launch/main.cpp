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

#include <cstring>
#include <exception>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/start_agent.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

bool write_setting(const fs::path& path, std::string_view value) {
  const os::UniqueFd file = os::open_file(path, O_WRONLY);
  return file && os::write_all(file.get(), value);
}

void close_inherited_descriptors() {
  for (const std::string& name : os::list_folder("/proc/self/fd")) {
    const int fd = os::to_integer<int>(name).value_or(0);
    if (fd > kAgentChannelFd) close(fd);
  }
}

// Under cgroup v2 everything in the step's cgroup is killed with it, before any file is written.
void leave_step_cgroup() {
  constexpr std::string_view kScope = "slurmstepd.scope";
  const std::string membership = os::read_file("/proc/self/cgroup").value_or("");
  for (const std::string_view line : os::split(membership, '\n')) {
    const std::size_t scope = line.find(kScope);
    if (!line.starts_with("0::/") || scope == std::string_view::npos) continue;
    const fs::path leaf =
        fs::path("/sys/fs/cgroup") / line.substr(4, scope + kScope.size() - 4) / "rankscope";
    mkdir(leaf.c_str(), 0755);
    if (!write_setting(leaf / "cgroup.procs", "0")) {
      syslog(LOG_WARNING, "cannot move to %s: %m; the agent will end with its step", leaf.c_str());
    }
  }
}

// The agent inherits the lock, read-only, and the epilog waits for it.
void take_job_lock(const std::string& job_id) {
  const fs::path folder = kAgentLockFolder;
  const std::string prefix = agent_lock_prefix(job_id);
  os::make_private_folder(folder);
  for (const std::string& name : os::list_folder(folder)) {
    if (!name.starts_with(prefix)) continue;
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

void launch(const std::vector<std::string>& arguments) {
  const std::string agent = os::private_file("rankscope-agent");
  close_inherited_descriptors();
  setsid();
  if (chdir("/") != 0) os::throw_errno("chdir");
  reset_limits();
  if (!arguments.empty()) {
    leave_step_cgroup();
    // slurmstepd's -1000 is inherited. Short of memory, the kernel should take us before the job.
    write_setting("/proc/self/oom_score_adj", "500");
    take_job_lock(arguments[0]);
    become_user(arguments);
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
    rankscope::step::launch({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    syslog(LOG_ERR, "%s", error.what());
  }
  return 1;
}
