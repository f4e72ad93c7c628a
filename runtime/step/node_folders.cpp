#include "runtime/step/node_folders.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <ctime>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChunks = "chunks";
constexpr const char* kSpool = "spool";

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
    // An empty one may be an agent's that is about to lock it.
    if (fstat(folder.get(), &found) == 0 && found.st_uid == geteuid() &&
        std::time(nullptr) - found.st_mtime >= least_age_s &&
        !os::list_folder(parent / name).empty() && flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      os::remove_tree(parent / name);
    }
  }
}

}  // namespace

std::string agent_lock_prefix(const std::string& job_id) {
  return os::host_name() + "." + job_id + ".";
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

void remove_leftovers(const options::Settings& settings) {
  constexpr std::time_t kWeekS = 7L * 24 * 3600;
  remove_unlocked(settings.chunk_dir, kChunks, 0);
  remove_unlocked(settings.spool_dir, kSpool, kWeekS);
}

}  // namespace rankscope::step
