
#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "runtime/agent/agent.hpp"
#include "runtime/agent/lone_merge.hpp"
#include "runtime/agent/reporter.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/log.hpp"
#include "runtime/os/process.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/spool/format.hpp"
#include "runtime/step/stall.hpp"

namespace rankscope::agent {
namespace {

namespace fs = std::filesystem;

os::UniqueFd make_locked_folder(const fs::path& path) {
  os::make_private_folder(path);
  os::UniqueFd folder = os::open_file(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    os::throw_errno("another agent is using " + path.string());
  }
  return folder;
}

// Less what is mapped from files, such as the ranks' own chunks.
std::int64_t private_bytes(pid_t pid) {
  const std::string statm = os::process_file(pid, "statm");
  const auto pages = os::split(statm, ' ');
  if (pages.size() < 3) return 0;
  return (os::to_integer(pages[1]).value_or(0) - os::to_integer(pages[2]).value_or(0)) *
         getpagesize();
}

// By its text, since the cause has passed through HDF5, MPI and other agents.
bool tells_of_no_space(const std::string& line) {
  return line.find(std::strerror(ENOSPC)) != std::string::npos ||
         line.find(std::strerror(EDQUOT)) != std::string::npos;
}

// A folder that does not answer is most likely a shared one.
bool sees_sruns_folder(const AgentConfig& config) {
  const auto look = [rendezvous = config.rendezvous()] { return rendezvous.has("status"); };
  return config.step.is_rendezvous_late || step::unless_stalled(look).value_or(true);
}

// The log leaves out the job's command and environment, so that it can be attached to a report.
void start_log(const AgentConfig& config, std::vector<std::string>& notices) {
  try {
    os::open_log(config.step.output + "." + os::host_name() + ".log");
  } catch (const std::exception& error) {
    notices.push_back(std::string("there is no log: ") + error.what());
  }
  const ipc::Launch& launch = config.launch;
  os::log("rankscope " RANKSCOPE_VERSION " on " + os::host_name() + ", mode " + launch.mode.text() +
          ", Slurm '" + launch.slurm_version + "', " + os::format_date(launch.start_unix_ns));
  os::log("node " + std::to_string(launch.node_index) + " of " + std::to_string(launch.node_count) +
          ", with " + std::to_string(launch.local_task_count) + " of " +
          os::counted(launch.task_count, "task") + "; spool " + config.spool_folder().string());
  for (const auto& [name, value] : config.settings.effective) {
    if (name != "on-stall" && name != "tag")
      os::log(std::string("option ").append(name).append("=").append(value));
  }
}

class Supervisor {
 public:
  Supervisor(AgentConfig config, os::UniqueFd batch_stderr)
      : config_(std::move(config)), reporter_(config_, std::move(batch_stderr)) {}

  void run(ipc::Channel tasks);

 private:
  ipc::AgentResult run_agent(ipc::Channel tasks, const std::vector<std::string>& notices);
  ipc::AgentResult watch(pid_t agent, ipc::Channel& link);
  void choose_session_folder(ipc::Channel& tasks);
  void save_part();
  void merge_again(ipc::AgentResult& result);
  [[nodiscard]] std::string advice_on_spool() const;
  [[nodiscard]] std::string advice_without_space() const;

  AgentConfig config_;
  Reporter reporter_;
  os::UniqueFd tasks_chunk_dir_, session_lock_, spool_lock_;
  fs::path session_path_;
  fs::file_time_type earlier_output_;
  ipc::Channel tasks_;  // read only once the agent has ended
  bool may_merge_again_ = true;
  bool is_saved_ = false, all_are_saved_ = false;
  std::string why_unsaved_;
};

void Supervisor::run(ipc::Channel tasks) {
  std::vector<std::string> notices;
  if (config_.settings.writes_log) start_log(config_, notices);
  if (config_.launch.mode == "step" && !sees_sruns_folder(config_)) {
    notices.push_back(config_.go_alone());
  }
  if (config_.launch.mode == "run") {
    reporter_.add_listener(ipc::Channel(os::UniqueFd(fcntl(tasks.fd(), F_DUPFD_CLOEXEC, 0))));
  }

  ipc::AgentResult result;
  try {
    result = run_agent(std::move(tasks), notices);
  } catch (const std::exception& error) {
    result = {{"nothing was recorded on " + os::host_name() + ": " + error.what()}};
  }
  if (session_lock_) os::remove_tree(session_path_);
  if (config_.launch.node_index == 0)
    step::unless_stalled([listing = config_.step.listing] { return unlink(listing.c_str()); });
  const auto remove_unfinished = [this] {
    if (config_.is_first())
      unlink(spool::temporary_path(config_.step.output, config_.step.key).c_str());
    if (spool_lock_) os::remove_tree(config_.spool_folder() / kScratchFolder);
  };
  remove_unfinished();

  const bool has_part =
      result.keep_part && fs::exists(config_.spool_folder() / spool::kCatalogFile);
  if (has_part) save_part();
  if (has_part && config_.is_first() && !result.is_written) {
    // The writers may have put the file in place just before their agent died.
    may_merge_again_ = may_merge_again_ && step::written_at(config_.step.output) == earlier_output_;
    merge_again(result);
    remove_unfinished();
  }
  const bool spool_stays = has_part && result.keep_part && !is_saved_;
  if (spool_stays && !result.says_what_to_do) {
    if (!config_.is_first() || result.is_written) result.lines.push_back(why_unsaved_);
    result.lines.push_back(advice_on_spool());
  }
  if (spool_lock_ && !spool_stays) os::remove_tree(config_.spool_folder());
  for (const std::string& line : result.lines) os::log("result: " + line);
  os::log(result.keep_part ? "the node is done, and keeps its part" : "the node is done");
  reporter_.conclude(result, is_saved_ && result.keep_part, spool_stays);
}

void Supervisor::merge_again(ipc::AgentResult& result) {
  os::log("the parallel merge gave no file, so one writer merges the saved parts");
  const Beat beat = [this](int percent) { reporter_.beat(percent); };
  // The other nodes save their parts only when the step ends.
  while (config_.launch.mode == "step" && may_merge_again_ && tasks_.is_open()) tasks_.receive(-1);
  all_are_saved_ = is_saved_ && may_merge_again_ && wait_for_parts(config_, beat);
  LoneMerge merge{.failure = why_unsaved_};
  // A file of the few parts that fitted would only take the space that the whole one needs.
  const auto no_space = std::ranges::find_if(result.lines, tells_of_no_space);
  if (config_.has_peers() && !all_are_saved_ && no_space != result.lines.end()) {
    merge.failure = *no_space;
    may_merge_again_ = false;
  }
  try {
    if (may_merge_again_ && (is_saved_ || !config_.has_peers())) {
      merge = merge_alone(config_,
                          is_saved_ ? config_.rendezvous().folder() : config_.spool_folder(), beat);
    }
  } catch (const std::exception& error) {
    merge.failure = error.what();
  }
  if (merge.written) {
    result.lines.insert(result.lines.end(), merge.written->lines.begin(),
                        merge.written->lines.end());
    result.is_written = true;
    result.keep_part = config_.has_peers() && !all_are_saved_ && merge.written->is_partial;
    return;
  }
  if (tells_of_no_space(merge.failure)) {
    std::erase_if(result.lines,
                  [](const std::string& line) { return line.starts_with(kMergeFailed); });
    result.says_what_to_do = true;
  }
  if (merge.failure.empty()) return;
  result.lines.push_back("no profile was written: " + merge.failure);
  if (result.says_what_to_do) result.lines.push_back(advice_without_space());
}

// Under job_container/tmpfs the tasks have a /dev/shm of their own, and the folder must be in that.
void Supervisor::choose_session_folder(ipc::Channel& tasks) {
  session_path_ = step::session_folder(config_.settings, config_.step.key);
  std::optional<ipc::Received> first = tasks.peek(-1);
  if (!first || !first->fields.as<ipc::TaskChunkDir>() || !first->descriptor) return;
  const fs::path theirs = "/proc/self/fd/" + std::to_string(first->descriptor.get());
  std::error_code absent;
  if (equivalent(theirs, session_path_.parent_path(), absent) || access(theirs.c_str(), W_OK) != 0)
    return;
  tasks_chunk_dir_ = std::move(first->descriptor);
  session_path_ = theirs / session_path_.filename();
}

ipc::AgentResult Supervisor::run_agent(ipc::Channel tasks,
                                       const std::vector<std::string>& notices) {
  choose_session_folder(tasks);
  step::remove_leftovers(config_.settings);
  session_lock_ = make_locked_folder(session_path_);
  if (fs::exists(config_.spool_folder() / spool::kCatalogFile)) {
    throw std::runtime_error("an earlier run of this step left its data in " +
                             config_.spool_folder().string() + "; merge it, then remove it");
  }
  spool_lock_ = make_locked_folder(config_.spool_folder());
  const drain::SessionFolder session(session_path_, config_.settings);

  auto [link, agents_end] = ipc::Channel::make_pair();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t agent = fork();
  if (agent < 0) os::throw_errno("fork");
  if (agent == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGTERM, SIG_DFL);
    link = {};
    agent::run_agent(config_, session, std::move(tasks), agents_end, notices);
  }
  agents_end = {};
  tasks_ = std::move(tasks);
  // Only now, since a stalled file system holds up no task any more.
  earlier_output_ = step::written_at(config_.step.output);
  reporter_.beat(-1);
  ipc::AgentResult result = watch(agent, link);
  kill(agent, SIGKILL);
  while (wait(nullptr) > 0) {  // The writers die with the agent, and then fall to us.
  }
  return result;
}

ipc::AgentResult Supervisor::watch(pid_t agent, ipc::Channel& link) {
  const std::string whose = "the agent on " + os::host_name();
  const options::Settings& settings = config_.settings;
  // Waits are counted, not the clock: the supervisor may have been suspended along with the agent.
  const std::int64_t wait_ns = config_.beat_ns();
  std::int64_t silent_ns = 0;
  while (true) {
    auto message = link.receive(static_cast<int>(wait_ns / 1'000'000));
    if (!link.is_open()) {
      siginfo_t end{};
      waitid(P_PID, agent, &end, WEXITED | WNOWAIT);
      const int status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
      // The epilog has run out of patience.
      may_merge_again_ = status != SIGTERM;
      return {{whose + " " + os::describe_status(status)}, true};
    }
    if (!message) {
      silent_ns += wait_ns;
      if (silent_ns < settings.peer_timeout_ns) continue;
      return {{whose + " stopped answering, and was ended"}, true};
    }

    silent_ns = 0;
    const ipc::Fields& fields = message->fields;
    if (const auto result = fields.as<ipc::AgentResult>()) return *result;
    if (fields.as<ipc::AddListener>())
      reporter_.add_listener(ipc::Channel(std::move(message->descriptor)));
    if (fields.as<ipc::AgentAlone>()) config_.go_alone();
    const auto alive = fields.as<ipc::AgentAlive>();
    if (!alive) continue;

    if (alive->tasks_have_ended) reporter_.beat(alive->percent);
    std::int64_t bytes = private_bytes(agent);
    for (const pid_t writer : alive->writer_pids) bytes += private_bytes(writer);
    if (bytes > settings.agent_memory_bytes) {
      return {{whose + " was ended for using more than agent-memory, " +
               os::format_bytes(settings.agent_memory_bytes)},
              true};
    }
  }
}

void Supervisor::save_part() {
  const step::Rendezvous rendezvous = config_.rendezvous();
  const std::string name =
      "node-" + std::to_string(config_.launch.node_index) + "-" + os::host_name();
  const fs::path draft = rendezvous.folder() / ("." + name);
  try {
    rendezvous.make();
    os::make_own_folder(draft);
    for (const std::string& file : os::list_folder(config_.spool_folder())) {
      if (!os::copy_file(config_.spool_folder() / file, draft / file)) os::throw_errno("copy");
      reporter_.beat(-1);
    }
    fs::rename(draft, rendezvous.folder() / name);
    is_saved_ = true;
  } catch (const std::exception& error) {
    os::remove_tree(draft);
    const auto* system_error = dynamic_cast<const std::system_error*>(&error);
    why_unsaved_ = "cannot save the data in " + rendezvous.folder().parent_path().string() + ": " +
                   (system_error ? system_error->code().message() : error.what());
  }
}

std::string Supervisor::advice_on_spool() const {
  const std::string start = "the data that could not be saved stays for a week in " +
                            step::spool_pattern(config_.settings, config_.step.key);
  if (!config_.has_peers()) {
    return start + " on " + os::host_name() + "; there, run: rankscope merge " +
           os::shell_quoted(config_.spool_folder().string()) + " -o FILE";
  }
  return start + " on each node; copy those, and any folder in " +
         config_.rendezvous().folder().string() +
         ", into one FOLDER, then run: rankscope merge FOLDER -o FILE";
}

std::string Supervisor::advice_without_space() const {
  const std::string start =
      "there is no space in " + fs::path(config_.step.output).parent_path().string();
  if (!all_are_saved_) return start + ", and " + advice_on_spool();
  return start + "; with a FILE where there is, run: rankscope merge " +
         os::shell_quoted(config_.rendezvous().folder().string()) + " -o FILE";
}

}  // namespace

void supervise(AgentConfig config, ipc::Channel tasks, os::UniqueFd batch_stderr) {
  // The epilog sends this to all of us. The agent ends, and the supervisor saves what it left.
  std::signal(SIGTERM, SIG_IGN);
  Supervisor(std::move(config), std::move(batch_stderr)).run(std::move(tasks));
}

}  // namespace rankscope::agent
