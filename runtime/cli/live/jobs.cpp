#include "runtime/cli/live/jobs.hpp"

#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <csignal>
#include <regex>

#include "runtime/cli/install/programs.hpp"
#include "runtime/options/settings.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/step/queries.hpp"

namespace rankscope::cli {
namespace {

namespace fs = std::filesystem;

fs::path listing_folder() {
  const passwd* user = getpwuid(geteuid());
  return step::running_steps_folder(
      options::own_variable("HOME").value_or(user != nullptr ? user->pw_dir : "/"));
}

// A step whose node died stays listed.
std::vector<Job> listed_jobs() {
  std::vector<Job> jobs;
  const fs::path folder = listing_folder();
  for (const std::string& key : os::list_folder(folder)) {
    const auto step =
        ipc::Fields::decode(os::read_file(folder / key).value_or("")).as<ipc::RunningStep>();
    if (!step || fs::path(step->parts).filename() != key) continue;
    if (step->host == os::host_name() && step->job_id.empty() && kill(step->pid, 0) != 0) {
      os::remove_tree(folder / key);
      continue;
    }
    jobs.push_back({*step, step->job_id.empty() ? key : step->job_id + "." + step->step_id});
  }
  std::ranges::sort(jobs, {}, &Job::start_unix_ns);
  return jobs;
}

// So root touches nothing of a user's with its own rights.
void become(uid_t owner, const std::string& what) {
  if (owner == geteuid()) return;
  const passwd* user = getpwuid(owner);
  if (geteuid() != 0 || user == nullptr)
    throw std::runtime_error(what + " belongs to another user; only its owner and root may ask it");
  if (initgroups(user->pw_name, user->pw_gid) != 0 || setgid(user->pw_gid) != 0 ||
      setuid(owner) != 0) {
    os::throw_errno(std::string("cannot become ") + user->pw_name);
  }
  setenv("HOME", user->pw_dir, 1);
}

// Gives the job's own number, which an array's task does not show. Throws unless it is running.
std::string require_running(const std::string& job_id) {
  const Finished listed =
      run_program({"env", "-u", "SQUEUE_PARTITION", "-u", "SQUEUE_USERS", "squeue", "--noheader",
                   "--states=all", "--format=job %A %T %U", "--jobs", job_id});
  std::smatch fields;
  if (!std::regex_search(listed.output, fields, std::regex(R"(job (\d+) (\w+) (\d+))"))) {
    if (!listed.ok && listed.output.find("Invalid job id") == std::string::npos) {
      throw std::runtime_error(
          fmt::format("no profiled job {} was found, and Slurm cannot be asked: {}", job_id,
                      os::split(listed.output, '\n').at(0)));
    }
    const Finished past = run_program({"sacct", "-nXP", "--format=state", "--jobs", job_id});
    const std::string_view state = os::trimmed(os::split(past.output, '\n').at(0));
    throw std::runtime_error(past.ok && !state.empty()
                                 ? fmt::format("job {} has finished ({})", job_id, state)
                                 : fmt::format("job {} is unknown to Slurm", job_id));
  }
  become(os::to_integer<uid_t>(fields.str(3)).value_or(0), "job " + job_id);
  const std::string state = fields[2];
  if (state == "PENDING" || state == "CONFIGURING" || state.starts_with("REQUEUE"))
    throw std::runtime_error(fmt::format("job {} is pending", job_id));
  if (state != "RUNNING" && state != "SUSPENDED" && state != "STOPPED")
    throw std::runtime_error(fmt::format("job {} has finished ({})", job_id, state));
  return fields[1];
}

// The newest step; the batch script only if there is no other.
std::optional<Job> choose(const std::string& job_id, const std::string& step_id) {
  std::vector<Job> steps = listed_jobs();
  std::erase_if(steps, [&](const Job& job) {
    return job.job_id != job_id || (!step_id.empty() && job.step_id != step_id);
  });
  if (steps.size() > 1) std::erase_if(steps, [](const Job& job) { return job.step_id == "batch"; });
  if (steps.empty()) return std::nullopt;
  if (steps.size() > 1 && step_id.empty())
    os::print_message(fmt::format("job {} has {} profiled steps; this is the newest, {}", job_id,
                                  steps.size(), steps.back().id));
  return steps.back();
}

// The way to a step whose home folder this machine does not see.
Job job_at(const std::string& given) {
  std::error_code absent;
  fs::path folder = fs::absolute(given).lexically_normal();
  if (folder.parent_path().extension() != ".parts") {
    const fs::path parts =
        folder.extension() == ".parts" ? folder : fs::path(folder.string() + ".parts");
    std::vector<std::string> keys = os::list_folder(parts);
    std::ranges::sort(
        keys, {}, [&](const std::string& key) { return fs::last_write_time(parts / key, absent); });
    if (keys.empty())
      throw std::runtime_error(given + " is no job's number, and no running job writes it");
    folder = parts / keys.back();
  }
  if (struct stat found{};
      stat(folder.c_str(), &found) == 0 && (geteuid() == 0 || access(folder.c_str(), W_OK) != 0))
    become(found.st_uid, given);
  return {{.parts = folder}, given};
}

}  // namespace

std::vector<Job> running_jobs() {
  constexpr std::int64_t kLongestJobNs = 90LL * 24 * 3600 * 1'000'000'000;
  std::vector<Job> jobs = listed_jobs();
  if (std::ranges::all_of(jobs, &std::string::empty, &Job::job_id)) return jobs;
  const Finished queue = run_program({"squeue", "--noheader", "--me", "--format=<%A>"});
  std::erase_if(jobs, [&](const Job& job) {
    if (job.job_id.empty() || !queue.ok ||
        queue.output.find("<" + job.job_id + ">") != std::string::npos)
      return false;
    // It may be a job of another cluster that has the same home folders.
    if (std::time(nullptr) * 1'000'000'000 - job.start_unix_ns > kLongestJobNs)
      os::remove_tree(listing_folder() / fs::path(job.parts).filename());
    return true;
  });
  return jobs;
}

Job find_job(const std::string& given) {
  const std::vector<Job> listed = listed_jobs();
  for (auto job = listed.rbegin(); job != listed.rend(); ++job) {
    if (job->id == given ||
        fs::path(job->output).lexically_normal() == fs::absolute(given).lexically_normal())
      return *job;
  }
  std::smatch parts;
  if (!std::regex_match(given, parts,
                        std::regex(R"((\d+(?:_\d+)?)(?:\.(\d+|batch|mpirun|run\d+))?)")))
    return job_at(given);
  if (const auto job = choose(parts[1], parts[2])) return *job;
  if (const auto job = choose(require_running(parts[1]), parts[2])) return *job;
  throw std::runtime_error(
      fmt::format("job {} is running, but {} is not profiled, or cannot write in your home folder",
                  parts.str(1), parts[2].matched ? "step " + parts.str(2) + " has ended," : "it"));
}

void explain_silence(const Job& job) {
  if (!job.job_id.empty()) require_running(job.job_id);
  throw std::runtime_error(
      fmt::format("no node of {} answered: it has ended, or {} is not shared with it, or its "
                  "agents have stopped",
                  job.id, fs::path(job.parts).parent_path().parent_path().string()));
}

}  // namespace rankscope::cli
