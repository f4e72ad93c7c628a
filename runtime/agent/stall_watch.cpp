#include "runtime/agent/stall_watch.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/os/console.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/process.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/queries.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kOverLongestPause = 5, kPatienceWithComputing = 4;
constexpr std::int64_t kKillAfterNs = 30 * kSecondNs;

bool is_stopped(int pid) {
  return os::trimmed(os::stat_fields(os::process_file(pid, "stat"))).starts_with('T');
}

std::string on_one_line(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : os::split(text, '\n')) {
    if (!line.empty()) lines.emplace_back(os::trimmed(line));
  }
  return os::joined(lines, " | ");
}

// Gives its exit status and what it printed.
std::pair<int, std::string> run_and_read(std::vector<std::string> command,
                                         std::vector<std::string> variables) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {-1, ""};
  const os::UniqueFd output(ends[0]);
  os::UniqueFd childs_end(ends[1]);
  command.insert(command.begin(), {"/usr/bin/timeout", "--kill-after=5", "120"});
  std::ranges::move(os::words_of(environ), std::back_inserter(variables));
  try {
    const pid_t child =
        os::spawn({command,
                   variables,
                   {{childs_end.get(), STDOUT_FILENO}, {childs_end.get(), STDERR_FILENO}}});
    childs_end.reset();
    std::string text(16 << 10, '\0');
    std::size_t length = 0;
    for (std::array<char, 4096> piece{};;) {
      const ssize_t bytes = TEMP_FAILURE_RETRY(read(output.get(), piece.data(), piece.size()));
      if (bytes <= 0) break;
      length += std::string_view(piece.data(), bytes).copy(&text[length], text.size() - length);
    }
    const int status = os::wait_for(child);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, text.substr(0, length)};
  } catch (const std::system_error& error) {
    return {-1, error.what()};
  }
}

// The agent holds no descriptor of the job's, since Slurm would wait for it to be closed. A copy of
// the task's own shares its place in a file; older kernels can only open it again.
void tell_task(int pid, std::string_view text) {
  constexpr long kOpenProcess = 434, kCopyDescriptor = 438;  // pidfd_open and pidfd_getfd
  const os::UniqueFd process(static_cast<int>(syscall(kOpenProcess, pid, 0)));
  os::UniqueFd errors(static_cast<int>(syscall(kCopyDescriptor, process.get(), STDERR_FILENO, 0)));
  if (!errors)
    errors = os::open_file("/proc/" + std::to_string(pid) + "/fd/2",
                           O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY);
  for (const std::string_view line : os::split(text, '\n')) {
    if (!line.empty()) os::print_message(line, errors.get());
  }
}

}  // namespace

StallWatch::StallWatch(Loop& loop, const AgentConfig& config, AgentTree& tree, Collector& collector,
                       const TaskRegistry& tasks)
    : loop_(loop), config_(config), tree_(tree), collector_(collector), tasks_(tasks) {
  if (config.settings.stall_ns && !config.is_alone)
    loop.every(config.progress_period_ns(), [this] { tick(); });
}

void StallWatch::tick() {
  if (has_stopped_) return;
  const std::vector<int> pids = tasks_.running_pids();
  const bool is_suspended = !pids.empty() && std::ranges::all_of(pids, is_stopped);
  const bool has_progressed = std::exchange(has_progressed_, false) | collector_.take_progress();
  if (!config_.is_first()) {
    if (has_progressed) tree_.report_progress();
    return;
  }
  has_begun_ = has_begun_ || has_progressed;
  if (has_progressed || is_suspended || !has_begun_) {
    longest_pause_ns_ = std::max(longest_pause_ns_, std::exchange(quiet_ns_, 0));
    ask_at_ns_ = limit_ns_ =
        std::max(config_.settings.stall_ns.value_or(0), kOverLongestPause * longest_pause_ns_);
    return;
  }
  quiet_ns_ += config_.progress_period_ns();
  if (quiet_ns_ < ask_at_ns_ || std::exchange(is_asking_, true)) return;
  ask_at_ns_ = 2 * quiet_ns_;
  loop_.in_background(
      [parts = config_.step.parts, quiet_ns = quiet_ns_] {
        const auto [status, text] =
            run_and_read({os::install_root() / "bin/rankscope", "status", parts, "--stalled-for",
                          std::to_string(quiet_ns) + "ns"},
                         {});
        return Diagnosis{status, text};
      },
      [this, asked_at_ns = quiet_ns_](const Diagnosis& diagnosis) {
        is_asking_ = false;
        if (!has_stopped_ && quiet_ns_ >= asked_at_ns) act_on(diagnosis);
      });
}

void StallWatch::act_on(const Diagnosis& diagnosis) {
  const bool is_overdue = quiet_ns_ >= kPatienceWithComputing * limit_ns_;
  if (diagnosis.verdict != step::kHung && diagnosis.verdict != step::kStalled &&
      !(diagnosis.verdict == step::kComputing && is_overdue)) {
    return;
  }
  ask_at_ns_ = INT64_MAX;
  const std::string& action = config_.settings.on_stall;
  const bool cancels = action == "cancel" && diagnosis.verdict == step::kHung;
  std::string text = diagnosis.text;
  if (action == "cancel")
    text += cancels ? "on-stall ends the step.\n"
                    : "on-stall leaves the step alone, since a rank may still be at work.\n";
  collector_.note("stall", on_one_line(text));
  const std::vector<int> pids = tasks_.running_pids();
  loop_.in_background(
      [text, action, step = config_.step, pid = pids.empty() ? 0 : pids[0]] {
        tell_task(pid, text);
        if (action.empty() || action == "cancel") return true;
        const auto [status, output] =
            run_and_read({"/usr/bin/env", "-C", std::filesystem::path(step.output).parent_path(),
                          "/bin/sh", "-c", action},
                         {"RANKSCOPE_DIAGNOSIS=" + text, "SLURM_JOB_ID=" + step.job_id,
                          "SLURM_STEP_ID=" + step.step_id});
        if (status != 0)
          tell_task(pid, "the command of on-stall failed\n" + os::valid_utf8(output));
        return true;
      },
      [this, cancels](bool /*unused*/) {
        if (cancels) tree_.cancel_tasks();
      });
}

void StallWatch::cancel_tasks() {
  const auto send = [this](int signal) {
    for (const int pid : tasks_.running_pids()) kill(pid, signal);
  };
  collector_.post([](drain::Session& session, drain::Recording&) {
    session.ranks().set_cancelled(wire::clock_ns());
  });
  send(SIGTERM);
  loop_.after(kKillAfterNs, [send] { send(SIGKILL); });
}

}  // namespace rankscope::agent
