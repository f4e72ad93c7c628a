#include "runtime/launch/cgroups.hpp"

#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "runtime/os/file.hpp"
#include "runtime/os/space.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"

namespace rankscope::launch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMounts = "/sys/fs/cgroup";
constexpr std::int64_t kMiB = 1 << 20;

struct Limits {
  std::int64_t memory_bytes, threads;
};

// Above agent-memory, since the supervisor acts first where it can, and can say why.
Limits limits_of_step(const options::Settings& settings) {
  const os::Space spool = os::space_of(settings.spool_dir);
  return {settings.agent_memory_bytes / 4 * 5 + (spool.is_memory ? spool.size_bytes : 0),
          64 + settings.agent_memory_bytes / (8 * kMiB)};
}

// A job may run a step on each of its CPUs, but few of those have much to write.
Limits limits_of_job(const Limits& step, std::int64_t cpus) {
  return {step.memory_bytes + cpus * 128 * kMiB, step.threads + cpus * 32};
}

std::string setting(const fs::path& file) {
  return std::string(os::trimmed(os::read_file(file).value_or("")));
}

// "0-3,8" has 5. Without a list, the machine's.
std::int64_t count_cpus(std::string_view list) {
  std::int64_t count = 0;
  for (const std::string_view range : os::split(list, ',')) {
    const auto ends = os::split(range, '-');
    count += os::to_integer(ends.back()).value_or(0) - os::to_integer(ends[0]).value_or(0) + 1;
  }
  return count > 0 ? count : sysconf(_SC_NPROCESSORS_ONLN);
}

// A file is missing where the kernel or the site leaves its controller out.
void set(const fs::path& path, const std::string& value) {
  const os::UniqueFd file = os::open_file(path, O_WRONLY);
  if (file ? !os::write_all(file.get(), value) : errno != ENOENT) {
    os::throw_errno("cannot write " + path.string());
  }
}

void set(const fs::path& path, std::int64_t value) { set(path, std::to_string(value)); }

void make_cgroup(const fs::path& path) {
  if (mkdir(path.c_str(), 0755) != 0 && errno != EEXIST) {
    os::throw_errno("cannot make " + path.string());
  }
}

void enable_controllers(const fs::path& cgroup) {
  const std::string available = setting(cgroup / "cgroup.controllers");
  for (const std::string_view name : os::split(available, ' ')) {
    if (name == "cpuset" || name == "memory" || name == "pids") {
      set(cgroup / "cgroup.subtree_control", "+" + std::string(name));
    }
  }
}

int bpf(bpf_cmd command, bpf_attr& attributes) {
  return static_cast<int>(syscall(SYS_bpf, command, &attributes, sizeof(attributes)));
}

// Slurm's own programs, so that every kind of GRES is treated as in the job.
void copy_device_filters(const fs::path& from, const fs::path& to) {
  const os::UniqueFd source = os::open_file(from, O_RDONLY | O_DIRECTORY);
  const os::UniqueFd target = os::open_file(to, O_RDONLY | O_DIRECTORY);
  std::array<std::uint32_t, 64> ids{};
  bpf_attr query{};
  query.query.target_fd = source.get();
  query.query.attach_type = BPF_CGROUP_DEVICE;
  query.query.query_flags = BPF_F_QUERY_EFFECTIVE;
  query.query.prog_ids = reinterpret_cast<std::uintptr_t>(ids.data());
  query.query.prog_cnt = ids.size();
  if (bpf(BPF_PROG_QUERY, query) != 0) {
    if (errno == ENOSYS || errno == EINVAL) return;  // This kernel has no such filters.
    os::throw_errno("cannot read the device filter of " + from.string());
  }
  for (const std::uint32_t id : std::span(ids).first(query.query.prog_cnt)) {
    bpf_attr lookup{};
    lookup.prog_id = id;
    const os::UniqueFd program(bpf(BPF_PROG_GET_FD_BY_ID, lookup));
    bpf_attr attach{};
    attach.target_fd = target.get();
    attach.attach_bpf_fd = program.get();
    attach.attach_type = BPF_CGROUP_DEVICE;
    attach.attach_flags = BPF_F_ALLOW_MULTI;
    if (!program || bpf(BPF_PROG_ATTACH, attach) != 0) {
      os::throw_errno("cannot give the job's device filter to " + to.string());
    }
  }
}

// The job's cgroups of rankscope's, one in each hierarchy, and this agent's below them.
class JobCgroups {
 public:
  explicit JobCgroups(const std::string& job_id)
      : name_("rankscope." + step::agent_lock_prefix(job_id) + "agents"),
        list_(os::open_file(step::cgroup_list(job_id), O_RDWR | O_CREAT | O_APPEND)) {
    // The job's steps start side by side, and each removes what it finds empty.
    if (!list_ || flock(list_.get(), LOCK_EX) != 0) os::throw_errno("cannot list the cgroups");
    listed_ = os::read_all(list_.get());
  }

  // It is listed first, so that the epilog removes it whatever fails.
  fs::path make(const fs::path& parent) {
    fs::path job = parent / name_;
    const std::string line = job.string() + "\n";
    if (listed_.find(line) == std::string::npos && !os::write_all(list_.get(), line)) {
      os::throw_errno("cannot list " + job.string());
    }
    make_cgroup(job);
    return job;
  }

  static fs::path make_own(const fs::path& job) {
    for (const std::string& earlier : os::list_folder(job)) rmdir((job / earlier).c_str());
    fs::path own = job / std::to_string(getpid());
    make_cgroup(own);
    return own;
  }

 private:
  std::string name_;
  os::UniqueFd list_;
  std::string listed_;
};

void enter(const fs::path& cgroup) { set(cgroup / "cgroup.procs", "0"); }

// `path` up to the end of the name that holds `position`.
fs::path through(const std::string& path, std::size_t position) {
  return path.substr(0, path.find('/', position));
}

// Slurm's folder for a job is the one below its scope, whose name differs between releases.
void confine_in_version_2(JobCgroups& cgroups, const fs::path& scope, const fs::path& slurms,
                          const Limits& step_limits) {
  const auto limit = [](const fs::path& cgroup, const Limits& limits) {
    set(cgroup / "memory.max", limits.memory_bytes);
    set(cgroup / "memory.swap.max", 0);
    set(cgroup / "pids.max", limits.threads);
  };
  enable_controllers(scope);
  const fs::path job = cgroups.make(scope);
  const std::string cpus = setting(slurms / "cpuset.cpus.effective");
  set(job / "cpuset.cpus", cpus);
  set(job / "cpuset.mems", setting(slurms / "cpuset.mems.effective"));
  limit(job, limits_of_job(step_limits, count_cpus(cpus)));
  enable_controllers(job);
  const fs::path own = JobCgroups::make_own(job);
  limit(own, step_limits);
  copy_device_filters(slurms, own);
  enter(own);
}

// `slurms` has the job's cgroup in each hierarchy in which Slurm has made one.
void confine_in_version_1(JobCgroups& cgroups, const std::map<std::string, fs::path>& slurms,
                          const Limits& step_limits) {
  const fs::path mounts = kMounts;
  for (const auto& [controllers, cgroup] : slurms) enter(mounts / controllers);
  std::string cpus;
  if (const auto cpuset = slurms.find("cpuset"); cpuset != slurms.end()) {
    const fs::path job = cgroups.make(mounts / "cpuset");
    cpus = setting(cpuset->second / "cpuset.cpus");
    set(job / "cpuset.cpus", cpus);
    set(job / "cpuset.mems", setting(cpuset->second / "cpuset.mems"));
    enter(job);
  }
  // What is denied cannot be read back, but it is inherited.
  if (const auto devices = slurms.find("devices"); devices != slurms.end()) {
    enter(cgroups.make(devices->second));
  }
  const Limits job_limits = limits_of_job(step_limits, count_cpus(cpus));
  const auto limit = [&](const char* controller, const char* file, std::int64_t Limits::*which) {
    if (!exists(mounts / controller)) return;
    const fs::path job = cgroups.make(mounts / controller);
    set(job / file, job_limits.*which);
    const fs::path own = JobCgroups::make_own(job);
    set(own / file, step_limits.*which);
    enter(own);
  };
  limit("memory", "memory.limit_in_bytes", &Limits::memory_bytes);
  limit("pids", "pids.max", &Limits::threads);
}

}  // namespace

void confine_self(const std::string& job_id, const std::string& membership,
                  const options::Settings& settings) {
  std::map<std::string, fs::path> version_1;
  for (const std::string_view line : os::split(membership, '\n')) {
    const auto fields = os::split(line, ':');
    if (fields.size() != 3) continue;
    const std::string controllers(fields[1]);
    const std::string path =
        kMounts + (controllers.empty() ? "" : "/" + controllers) + std::string(fields[2]) + "/";
    if (const std::size_t scope = path.find("slurmstepd.scope/");
        controllers.empty() && scope != std::string::npos) {
      JobCgroups cgroups(job_id);
      return confine_in_version_2(cgroups, through(path, scope),
                                  through(path, path.find('/', scope) + 1),
                                  limits_of_step(settings));
    }
    if (const std::size_t job = path.find("/job_" + job_id + "/");
        !controllers.empty() && job != std::string::npos) {
      version_1[controllers] = through(path, job + 1);
    }
  }
  if (version_1.empty()) return;
  JobCgroups cgroups(job_id);
  confine_in_version_1(cgroups, version_1, limits_of_step(settings));
}

}  // namespace rankscope::launch
