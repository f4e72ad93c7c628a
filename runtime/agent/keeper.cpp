#include "runtime/agent/keeper.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/agent/agent.hpp"
#include "runtime/agent/voice.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/start_agent.hpp"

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
std::int64_t private_bytes(const std::string& pid) {
  const std::string statm = os::read_file("/proc/" + pid + "/statm").value_or("");
  const auto pages = os::split(statm, ' ');
  if (pages.size() < 3) return 0;
  return (os::to_integer(pages[1]).value_or(0) - os::to_integer(pages[2]).value_or(0)) *
         getpagesize();
}

class Keeper {
 public:
  Keeper(Assignment assignment, os::UniqueFd batch_stderr)
      : assignment_(std::move(assignment)), voice_(assignment_, std::move(batch_stderr)) {}

  void run(step::Channel tasks);

 private:
  Verdict run_agent(step::Channel tasks, const std::vector<std::string>& notices);
  Verdict watch(pid_t agent, step::Channel& link);
  std::optional<std::string> save_part();

  Assignment assignment_;
  Voice voice_;
  os::UniqueFd session_lock_, spool_lock_;
};

void Keeper::run(step::Channel tasks) {
  std::vector<std::string> notices;
  if (assignment_.launch.mode == "step" && !assignment_.board().has("status")) {
    notices.push_back(assignment_.go_alone());
  }
  if (assignment_.launch.mode == "run") {
    voice_.add_listener(step::Channel(os::UniqueFd(fcntl(tasks.fd(), F_DUPFD_CLOEXEC, 0))));
  }
  voice_.beat(-1);

  Verdict verdict;
  try {
    verdict = run_agent(std::move(tasks), notices);
  } catch (const std::exception& error) {
    verdict = {{"nothing was recorded on " + os::host_name() + ": " + error.what()}};
  }
  if (session_lock_)
    os::remove_tree(step::session_folder(assignment_.settings, assignment_.ticket.key));
  if (assignment_.is_first()) {
    unlink((assignment_.ticket.output + ".tmp-" + assignment_.ticket.key).c_str());
  }

  if (spool_lock_) os::remove_tree(assignment_.spool_folder() / kScratchFolder);
  const bool has_part = verdict.keep_part && fs::exists(assignment_.spool_folder() / "catalog");
  const auto advice = has_part ? save_part() : std::nullopt;
  if (advice) {
    verdict.lines.push_back(*advice);
  } else if (spool_lock_) {
    os::remove_tree(assignment_.spool_folder());
  }
  voice_.conclude(verdict.lines, verdict.keep_part, has_part && !advice);
}

Verdict Keeper::run_agent(step::Channel tasks, const std::vector<std::string>& notices) {
  const fs::path session_path = step::session_folder(assignment_.settings, assignment_.ticket.key);
  step::remove_leftovers(assignment_.settings);
  session_lock_ = make_locked_folder(session_path);
  if (fs::exists(assignment_.spool_folder() / "catalog")) {
    throw std::runtime_error("an earlier run of this step left its data in " +
                             assignment_.spool_folder().string() + "; merge it, then remove it");
  }
  spool_lock_ = make_locked_folder(assignment_.spool_folder());
  const drain::SessionFolder session(session_path);

  auto [link, agents_end] = step::Channel::make_pair();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t agent = fork();
  if (agent < 0) os::throw_errno("fork");
  if (agent == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGTERM, SIG_DFL);
    link = {};
    agent::run_agent(assignment_, session, std::move(tasks), agents_end, notices);
  }
  agents_end = {};
  tasks = {};
  Verdict verdict = watch(agent, link);
  kill(agent, SIGKILL);
  while (wait(nullptr) > 0) {  // The writers die with the agent, and then fall to us.
  }
  return verdict;
}

Verdict Keeper::watch(pid_t agent, step::Channel& link) {
  const std::string whose = "the agent on " + os::host_name();
  const options::Settings& settings = assignment_.settings;
  // Waits are counted, not the clock: the keeper may have been suspended along with the agent.
  const std::int64_t wait_ns = assignment_.beat_ns();
  std::int64_t silent_ns = 0;
  while (true) {
    auto message = link.receive(static_cast<int>(wait_ns / 1'000'000));
    if (!link.is_open()) {
      siginfo_t end{};
      waitid(P_PID, agent, &end, WEXITED | WNOWAIT);
      const int status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
      return {{whose + " " + os::describe_status(status)}, true};
    }
    if (!message) {
      silent_ns += wait_ns;
      if (silent_ns < settings.peer_timeout_ns) continue;
      return {{whose + " stopped answering, and was ended"}, true};
    }

    silent_ns = 0;
    const step::Fields& fields = message->fields;
    if (fields.kind() == Verdict::kKind) return step::from_fields<Verdict>(fields);
    if (fields.kind() == "listener")
      voice_.add_listener(step::Channel(std::move(message->descriptor)));
    if (fields.kind() == "alone") assignment_.go_alone();
    if (fields.kind() != "alive") continue;

    if (fields.number("ended") != 0) voice_.beat(static_cast<int>(fields.number("percent")));
    std::int64_t bytes = private_bytes(std::to_string(agent));
    for (const std::string& writer : fields.all("writer")) bytes += private_bytes(writer);
    if (bytes > settings.agent_memory_bytes) {
      return {{whose + " was ended for using more than agent-memory, " +
               os::format_bytes(settings.agent_memory_bytes)},
              true};
    }
  }
}

// Gives advice for the user if the spool has to stay on the node.
std::optional<std::string> Keeper::save_part() {
  const step::Board board = assignment_.board();
  const std::string name =
      "node-" + std::to_string(assignment_.launch.node_index) + "-" + os::host_name();
  const fs::path draft = board.folder() / ("." + name);
  try {
    board.make();
    os::make_private_folder(draft);
    for (const std::string& file : os::list_folder(assignment_.spool_folder())) {
      fs::copy_file(assignment_.spool_folder() / file, draft / file);
      // The original is about to go.
      if (fsync(os::open_file(draft / file, O_RDONLY).get()) != 0) os::throw_errno("fsync");
      voice_.beat(-1);
    }
    fs::rename(draft, board.folder() / name);
    return std::nullopt;
  } catch (const std::exception& error) {
    os::remove_tree(draft);
    const auto* system_error = dynamic_cast<const std::system_error*>(&error);
    const std::string start = "cannot save the data in " + board.folder().parent_path().string() +
                              " (" +
                              (system_error ? system_error->code().message() : error.what()) +
                              "), so it stays for a week in " +
                              step::spool_pattern(assignment_.settings, assignment_.ticket.key);
    if (assignment_.has_peers()) {
      return start +
             " on each node; copy those into one FOLDER, then run: rankscope merge FOLDER -o FILE";
    }
    return start + " on " + os::host_name() + "; there, run: rankscope merge " +
           os::shell_quoted(assignment_.spool_folder().string()) + " -o FILE";
  }
}

}  // namespace

void keep(Assignment assignment, step::Channel tasks, os::UniqueFd batch_stderr) {
  // The epilog sends this to all of us. The agent ends, and the keeper saves what it left.
  std::signal(SIGTERM, SIG_IGN);
  Keeper(std::move(assignment), std::move(batch_stderr)).run(std::move(tasks));
}

}  // namespace rankscope::agent
