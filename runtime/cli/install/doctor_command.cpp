#include <dlfcn.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <rankscope/reader.hpp>

#include "runtime/cli/command.hpp"
#include "runtime/cli/install/checkup.hpp"
#include "runtime/cli/install/programs.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/placement/topology.hpp"

namespace rankscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kMinFreeBytes = std::int64_t{256} << 20;
// NFS, Lustre, GPFS, BeeGFS, Ceph.
constexpr std::array<std::int64_t, 5> kNetworkFileSystems = {NFS_SUPER_MAGIC, 0x0bd00bd0,
                                                             0x47504653, 0x19830326, 0x00c36400};

void check_files(Checkup& checkup) {
  const int failures = checkup.failures;
  const fs::path root = os::install_root();
  for (const char* name :
       {"librankscope.so", "rankscope-launch", "rankscope-agent", "rankscope-writer"}) {
    const fs::path file = os::private_file(name);
    if (access(file.c_str(), file.has_extension() ? R_OK : X_OK) != 0) {
      checkup.fail("files", fmt::format("{}: {}", file.string(), std::strerror(errno)),
                   "install rankscope again");
      continue;
    }
    try {
      if (!is_staged(root)) needed_libraries(file);
    } catch (const std::runtime_error& error) {
      checkup.fail("files", error.what(), "install that library: agents ignore LD_LIBRARY_PATH");
    }
  }
  if (root.string().find_first_of(" :") != std::string::npos) {
    checkup.fail("files", root.string() + " has a space or colon, which LD_PRELOAD cannot hold",
                 "move the installation");
  }
  if (checkup.failures == failures) {
    checkup.good("files", fmt::format("rankscope {} in {}", RANKSCOPE_VERSION, root.string()));
  }
}

void check_folder(Checkup& checkup, const char* key, const std::string& folder, bool in_memory) {
  const std::string elsewhere =
      fmt::format("set {} to a node-local {}", key, in_memory ? "tmpfs" : "disk");
  struct statfs mount {};
  struct stat status {};
  if (statfs(folder.c_str(), &mount) != 0 || stat((folder + "/").c_str(), &status) != 0 ||
      access(folder.c_str(), W_OK | X_OK) != 0) {
    return checkup.fail(key, fmt::format("{}: {}", folder, std::strerror(errno)),
                        fmt::format("mkdir -m 1777 {}, or {}", folder, elsewhere));
  }
  const auto free_bytes = static_cast<std::int64_t>(mount.f_bavail * mount.f_bsize);
  const std::string fact = fmt::format("{} has {} free", folder, os::format_bytes(free_bytes));
  if ((status.st_mode & (S_IWOTH | S_ISVTX)) != (S_IWOTH | S_ISVTX)) {
    checkup.warn(key, folder + " cannot be shared safely by all users", "chmod 1777 " + folder);
  } else if (std::ranges::count(kNetworkFileSystems, mount.f_type) > 0) {
    checkup.warn(key, folder + " is on a network file system", elsewhere);
  } else if (in_memory && mount.f_type != TMPFS_MAGIC) {
    checkup.warn(key, folder + " is not in memory, so recording may wait for the disk", elsewhere);
  } else if (free_bytes < kMinFreeBytes) {
    checkup.warn(key, fact + ", so events may be lost", "make room, or " + elsewhere);
  } else {
    checkup.good(key, fact);
  }
}

std::optional<std::string> find_cupti() {
  if (const auto chosen = options::own_variable("RANKSCOPE_CUPTI_LIBRARY")) {
    return dlopen(chosen->c_str(), RTLD_LAZY | RTLD_LOCAL) == nullptr ? std::nullopt : chosen;
  }
  std::vector<fs::path> folders = {""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const fs::path toolkit = options::own_variable(variable).value_or("/usr/local/cuda");
    folders.insert(folders.end(), {toolkit / "lib64", toolkit / "extras/CUPTI/lib64"});
  }
  for (const fs::path& folder : folders) {
    for (const char* name : {"libcupti.so.13", "libcupti.so.12"}) {
      if (dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return folder / name;
    }
  }
  return std::nullopt;
}

void check_hardware(Checkup& checkup) {
  const auto node = placement::Topology::discover();
  checkup.good("hardware",
               fmt::format("CPUs {}, NUMA nodes {}, {} GPUs", node.all_cpus().to_string(),
                           node.numa_of(node.all_cpus()).to_string(), node.gpus().size()));
  if (!RANKSCOPE_TRACES_CUDA) {
    checkup.warn("CUPTI", "this build has no CUDA tracing",
                 "rebuild with CUDA Toolkit 12 or later");
  } else if (const auto cupti = find_cupti()) {
    checkup.good("CUPTI", *cupti + " loads");
  } else {
    checkup.warn("CUPTI", "not found, so only programs that bring their own get GPU data",
                 "set CUDA_HOME, or RANKSCOPE_CUPTI_LIBRARY to the path of libcupti.so");
  }
  const std::string paranoia = os::read_file("/proc/sys/kernel/perf_event_paranoid").value_or("");
  if (os::to_integer(os::trimmed(paranoia)).value_or(0) > 2) {
    checkup.warn("sampling", "the kernel denies users perf events, which trace=cpu needs",
                 "sysctl kernel.perf_event_paranoid=2");
  }
}

void check_profile(Checkup& checkup, const options::Settings& settings, const fs::path& path) {
  const RunInfo run = Reader(path).run();
  checkup.good("MPI, HDF5", fmt::format("a trial profile was written by {} writer(s) and read back",
                                        run.writers));
  const auto is_for_ucx = [](const std::string& variable) { return variable.starts_with("UCX_"); };
  if (run.transport.find("ucx") != std::string::npos) {
    checkup.good("UCX",
                 fmt::format("the agent started; the writers' transport was '{}'", run.transport));
  } else if (std::ranges::any_of(settings.agent_variables, is_for_ucx)) {
    checkup.fail("trial run", "UCX did not start, and agents on several nodes need it",
                 "check the env= keys");
  } else {
    checkup.warn("UCX", fmt::format("the writers fell back to '{}'", run.transport),
                 "use an Open MPI built with UCX, and check env=UCX_NET_DEVICES=...");
  }
}

// Only a real run shows that UCX, PMIx, MPI and parallel HDF5 work together.
void check_trial_run(Checkup& checkup, const options::Settings& settings) {
  const fs::path folder =
      fs::path(settings.spool_dir) / ("rankscope-doctor-" + os::random_token(8));
  os::make_private_folder(folder);
  const fs::path profile = folder / "trial.h5";
  // Without the caller's variables, a trial inside a job is not taken for one of its tasks.
  std::vector<std::string> command = {
      "env",
      "-i",
      "PATH=" + options::own_variable("PATH").value_or("/usr/bin:/bin"),
      os::install_root() / "bin/rankscope",
      "run",
      "--output",
      profile,
      "--spool-dir",
      settings.spool_dir,
      "--chunk-dir",
      settings.chunk_dir,
      "--merge-timeout",
      "60s"};
  for (const std::string& variable : settings.agent_variables)
    command.insert(command.end(), {"--env", variable});
  command.insert(command.end(), {"--", "sh", "-c", ":"});
  const Finished trial = run_program(command);
  try {
    check_profile(checkup, settings, profile);
    if (trial.output.find("merge failed") != std::string::npos) {
      checkup.warn("trial run", std::string(os::trimmed(trial.output)),
                   "check the env= keys; one writer is slow for large runs");
    }
  } catch (const ReadError&) {
    checkup.fail("trial run", std::string(os::trimmed(trial.output)),
                 "check the env= keys, and that UCX, PMIx, Open MPI and parallel HDF5 are the "
                 "releases that rankscope was built with");
  }
  os::remove_tree(folder);
}

struct DoctorOptions {};

int examine(const DoctorOptions& /*given*/) {
  Checkup checkup;
  check_hardware(checkup);
  const options::Settings settings = check_slurm(checkup);
  const int failures = checkup.failures;
  check_files(checkup);
  check_folder(checkup, "chunk-dir", settings.chunk_dir, true);
  check_folder(checkup, "spool-dir", settings.spool_dir, false);
  if (checkup.failures == failures) {
    check_trial_run(checkup, settings);
  } else {
    checkup.warn("trial run", "UCX, MPI and HDF5 were not tried",
                 "mend the above, and run this again");
  }
  fmt::print("{}: {} failed, {} warning(s)\n", os::host_name(), checkup.failures, checkup.warnings);
  return checkup.failures > 0 ? kExitCheckFailed : kExitOk;
}

}  // namespace

void add_doctor(CLI::App& parent) {
  add_command(parent, "doctor", "Check this node's installation, and say how to mend what is wrong",
              examine);
}

}  // namespace rankscope::cli
