#include <fmt/format.h>

#include <csignal>

#include "runtime/cli/live/inquiry.hpp"
#include "runtime/cli/profile.hpp"
#include "runtime/cli/report/shared.hpp"
#include "runtime/options/values.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/format.hpp"
#include "runtime/report/json.hpp"
#include "runtime/report/layout.hpp"
#include "runtime/report/report.hpp"
#include "runtime/step/step_config.hpp"

namespace rankscope::cli {
namespace {

constexpr std::int64_t kMinuteNs = 60 * kSecondNs, kWatchPeriodNs = 2 * kSecondNs;
// About a million events, which one writer merges in a second.
constexpr std::int64_t kStatusBytes = 6 << 20;

struct StatusOptions {
  std::optional<std::string> job;
  std::optional<std::int64_t> stalled_ns;
  bool watches = false;
  Output output;
};

struct SnapshotOptions {
  std::string job, output;
  std::int64_t last_ns = 0;
};

int list_jobs(bool is_json) {
  report::Json list = report::Json::array();
  std::vector<report::Layout::Row> rows;
  for (const Job& job : running_jobs()) {
    list.push_back({{"id", job.id},
                    {"job_id", job.job_id},
                    {"step_id", job.step_id},
                    {"name", job.name},
                    {"host", job.host},
                    {"epoch_unix_ns", job.start_unix_ns},
                    {"output", job.output}});
    rows.push_back({job.id, job.name, os::format_date(job.start_unix_ns), job.host, job.output});
  }
  report::Layout layout;
  rows.empty() ? layout.paragraph("No profiled job of yours is running.")
               : layout.table("lllll", {"job", "name", "since", "first node", "output"}, rows);
  print(is_json ? report::dump({{"jobs", list}}) : layout.text());
  return kExitOk;
}

analysis::Report look_at(const Job& job, std::int64_t last_ns) {
  const Inquiry inquiry(job, {.last_ns = last_ns, .bytes = kStatusBytes});
  const std::string path = inquiry.folder() / "status.h5";
  static_cast<void>(inquiry.write(path));
  const Reader reader = open_profile(path);
  analysis::Report report = analysis::analyse(model::Profile(reader));
  report.file = job.output;
  const std::string absences = inquiry.absences();
  if (absences.empty()) return report;
  auto missing = std::ranges::find(report.findings, "no-data", &analysis::Finding::kind);
  if (missing == report.findings.end())
    missing = report.findings.insert(missing, {.kind = "no-data"});
  missing->text = os::trimmed(absences + " " + missing->text);
  missing->evidence = {"A node that has stopped is often the cause of a hang."};
  return report;
}

step::StallVerdict judge(const analysis::Report& report, std::int64_t stalled_ns) {
  constexpr double kInOneFunction = 0.9;
  const auto is_stuck = [&](const analysis::Stack& stack) {
    return 2 * stack.call_ns >= stalled_ns;
  };
  if (report.findings.empty() || std::ranges::none_of(report.stacks, is_stuck))
    return step::kNoStall;
  const analysis::Finding& finding = report.findings[0];
  if (finding.kind != "hang" && finding.kind != "deadlock" && finding.kind != "mismatch")
    return step::kNoStall;
  step::StallVerdict verdict = step::kHung;
  for (const analysis::Stack& stack : report.stacks) {
    const bool is_in_file = stack.state == "io" || stack.call.starts_with("MPI_File");
    // Nothing is known of a rank without samples, or of the child or thread that one waits for.
    const bool is_idle = stack.state == "sleep" || stack.state == "ended";
    if (!is_in_file && (stack.is_in_call || is_idle)) continue;
    const bool moves = !stack.frames.empty() && stack.share < kInOneFunction;
    verdict =
        std::min(verdict, moves && finding.kind == "hang" ? step::kComputing : step::kStalled);
  }
  return verdict;
}

int show_stall(const Job& job, std::int64_t stalled_ns) {
  const analysis::Report report = look_at(job, stalled_ns);
  const step::StallVerdict verdict = judge(report, stalled_ns);
  if (verdict == step::kNoStall) return verdict;
  const model::Interval wait =
      report.findings.empty() ? model::Interval() : report.findings[0].example;
  print(fmt::format(
      "no rank has made progress for {}{}{}\n{}", os::format_duration(stalled_ns),
      wait.end_ns > 0
          ? ", and the waiting began " + os::format_duration(wait.start_ns) + " into the run"
          : "",
      verdict == step::kHung ? "" : "; it may still be a long serial phase or a slow file system",
      report::to_stall_text(report)));
  return verdict;
}

int show_status(const StatusOptions& given) {
  if (!given.job && given.watches) throw std::runtime_error("--watch needs a job");
  if (!given.job) return list_jobs(given.output.is_json);
  const Job job = find_job(*given.job);
  if (given.stalled_ns) return show_stall(job, *given.stalled_ns);
  for (bool is_first = true; is_first || given.watches; is_first = false) {
    if (!is_first) pause_for(kWatchPeriodNs);
    const analysis::Report report = look_at(job, kMinuteNs);
    const std::size_t top = given.output.max_rows();
    if (given.output.is_json) {
      print(report::to_json(report, top));
    } else {
      const bool redraws = given.watches && isatty(STDOUT_FILENO) != 0;
      print((redraws    ? "\x1b[H\x1b[2J"
             : is_first ? ""
                        : "\n") +
            report::to_status_text(report, top));
    }
  }
  return kExitOk;
}

int write_snapshot(const SnapshotOptions& given) {
  const Job job = find_job(given.job);
  const std::filesystem::path output = std::filesystem::absolute(given.output).lexically_normal();
  if (output == std::filesystem::path(job.output).lexically_normal())
    throw std::runtime_error(given.output +
                             " is where the job itself will write; choose another file");
  step::check_writable(output);
  const Inquiry inquiry(job, {.last_ns = given.last_ns});
  for (const std::string& line : inquiry.write(given.output)) os::print_message(line);
  if (const std::string absences = inquiry.absences(); !absences.empty())
    os::print_message(absences);
  return kExitOk;
}

template <typename Options, int (*kRun)(const Options&)>
int interruptible(const Options& given) {
  catch_interruptions();
  try {
    return kRun(given);
  } catch (const Interrupted& by) {
    std::signal(by.signal, SIG_DFL);
    return std::raise(by.signal);
  }
}

constexpr const char* kJobHelp = "JOB or JOB.STEP, as `status` lists it; or the path of its output";

}  // namespace

void add_status(CLI::App& parent) {
  auto [app, given] = add_command(
      parent, "status",
      "Say where a running job's ranks are, and who is stuck or slow; or list your jobs",
      interruptible<StatusOptions, show_status>);
  add_text(app, "JOB", given.job, kJobHelp);
  add_json_flag(app, given.output);
  add_top_option(app, given.output);
  app.add_flag("--watch", given.watches, "Ask again every few seconds, until the step ends");
  add_parsed(app, "--stalled-for", given.stalled_ns, options::parse_duration_ns, "")->group("");
}

void add_snapshot(CLI::App& parent) {
  auto [app, given] =
      add_command(parent, "snapshot", "Write a profile of a running job, which goes on",
                  interruptible<SnapshotOptions, write_snapshot>);
  app.add_option("JOB", given.job, kJobHelp)->required();
  app.add_option("-o,--output", given.output, "Where to write it")->type_name("FILE")->required();
  const auto parse_last = [](const std::string& text) {
    const std::int64_t ns = options::parse_duration_ns(text);
    if (ns <= 0) throw std::runtime_error("it must be more than 0");
    return ns;
  };
  add_parsed(app, "--last", given.last_ns, parse_last,
             "Keep only this much of the timeline, such as 30s")
      ->type_name("TIME");
}

}  // namespace rankscope::cli
