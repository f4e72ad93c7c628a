#include "runtime/step/node_folders.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChunks = "chunks";
constexpr const char* kSpool = "spool";
constexpr std::time_t kWeekS = 7L * 24 * 3600;

std::string prefix(const char* kind) {
  return "rankscope-" + std::string(kind) + "-" + std::to_string(geteuid()) + "-";
}

std::string suffix() { return "-" + os::host_name(); }

void remove_unlocked(const fs::path& parent, const char* kind, std::time_t least_age_s) {
  const std::string start = prefix(kind);
  const std::string end = suffix();
  for (const std::string& name : os::list_folder(parent)) {
    if (!name.starts_with(start) || !name.ends_with(end)) continue;
    const os::UniqueFd folder = os::open_file(parent / name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    struct stat found {};
    // A new and empty one may be an agent's that is about to lock it.
    if (fstat(folder.get(), &found) == 0 && found.st_uid == geteuid() &&
        std::time(nullptr) - found.st_mtime >= least_age_s &&
        (least_age_s > 0 || !os::list_folder(parent / name).empty()) &&
        flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      os::remove_tree(parent / name);
    }
  }
}

}  // namespace

std::string agent_lock_prefix(const std::string& job_id) {
  return os::host_name() + "." + job_id + ".";
}

fs::path cgroup_list(const std::string& job_id) {
  return fs::path(kAgentLockFolder) / (agent_lock_prefix(job_id) + "cgroups");
}

fs::path session_folder(const options::Settings& settings, const std::string& key) {
  return fs::path(settings.chunk_dir) / (prefix(kChunks) + key + suffix());
}

fs::path spool_folder(const options::Settings& settings, const std::string& key) {
  return fs::path(settings.spool_dir) / (prefix(kSpool) + key + suffix());
}

std::string spool_pattern(const options::Settings& settings, const std::string& key) {
  return fs::path(settings.spool_dir) / (prefix(kSpool) + key + "-*");
}

int count_spools(const options::Settings& settings) {
  return static_cast<int>(
      std::ranges::count_if(os::list_folder(settings.spool_dir), [&](const std::string& name) {
        // An older one may be the empty folder that tmpfiles.d leaves.
        struct stat found {};
        return name.starts_with(std::string("rankscope-") + kSpool + "-") &&
               lstat((fs::path(settings.spool_dir) / name).c_str(), &found) == 0 &&
               std::time(nullptr) - found.st_mtime < kWeekS;
      }));
}

void remove_leftovers(const options::Settings& settings) {
  remove_unlocked(settings.chunk_dir, kChunks, 0);
  remove_unlocked(settings.spool_dir, kSpool, kWeekS);
}

}  // namespace rankscope::step
