// The plugin in srun, sbatch and salloc, where it runs as the user.
#include <fcntl.h>
#include <slurm/slurm.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/rendezvous.hpp"
#include "runtime/step/stall.hpp"
#include "runtime/step/step_config.hpp"
#include "runtime/step/users_placement.hpp"
#include "spank/plugin.hpp"

namespace rankscope::spank {
namespace {

using Words = std::vector<std::string>;

struct ProfiledStep {
  step::Rendezvous rendezvous;
  step::Wait wait;
};
ProfiledStep* profiled_step = nullptr;  // never freed, as it is used from an exit handler
bool has_placement_variable = false;
bool is_inside_job = false;

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

Words command_line() {
  std::string text = os::read_file("/proc/self/cmdline").value_or("");
  if (!text.empty()) text.pop_back();
  const auto words = os::split(text, '\0');
  return {words.begin(), words.end()};
}

// The last value of --NAME=VALUE or --NAME VALUE.
std::optional<std::string> value_of(const Words& words, const std::string& flag) {
  std::optional<std::string> value;
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (words[index].starts_with(flag + "=")) value = words[index].substr(flag.size() + 1);
    if (words[index] == flag && index + 1 < words.size()) value = words[index + 1];
  }
  return value;
}

// sbatch shows a plugin neither its script nor its own options.
Words script_directives(const Words& words) {
  constexpr off_t kLargestScript = 4 << 20;
  Words directives;
  for (const std::string& word : words) {
    struct stat file {};
    if (stat(word.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > kLargestScript) {
      continue;
    }
    const std::string script = os::read_file(word).value_or("");
    if (!script.starts_with("#!")) continue;
    for (const std::string_view line : os::split(script, '\n')) {
      if (!line.starts_with("#SBATCH")) continue;
      for (const std::string_view part : os::split(line, ' ')) directives.emplace_back(part);
    }
    break;
  }
  return directives;
}

bool srun_is_asked(const Words& own_words) {
  const auto native = value_of(own_words, "--profile");
  return os::lower_case(native.value_or("")) != "none" &&
         is_requested(native.value_or(options::own_variable("SLURM_PROFILE").value_or("")));
}

std::filesystem::path working_folder(const Words& own_words) {
  std::optional<std::string> chosen = value_of(own_words, "--chdir");
  if (!chosen) chosen = value_of(own_words, "-D");
  for (const std::string& word : own_words) {
    if (!chosen && word.starts_with("-D")) chosen = word.substr(2);
  }
  return std::filesystem::current_path() / chosen.value_or("");
}

bool is_profile_flag(const std::string& word) { return word.starts_with("--profile"); }

// The job has waited in the queue, so it must not fail for the sake of its profile.
bool only_inherits_profiling(const Words& own_words) {
  return is_inside_job && std::ranges::none_of(own_words, is_profile_flag);
}

// Only what is sure to fail: a field may stand for a folder that exists, inside one that the user
// cannot write, and the nodes of a queued job may have folders that this one lacks.
void check_output_early(const std::string& output, const std::filesystem::path& working) {
  const std::string fixed_part = output.substr(0, output.find('%'));
  if (output.starts_with('~') || output.find("%q") != std::string::npos ||
      output.find('/', fixed_part.size()) != std::string::npos) {
    return;
  }
  const bool runs_later = spank_context() != S_CTX_LOCAL;
  step::unless_stalled([=] {
    const std::filesystem::path path = working / fixed_part;
    std::error_code unreadable;
    const std::filesystem::path folder = is_directory(path, unreadable) ? path : path.parent_path();
    if (runs_later && !(output.starts_with('/') && is_directory(folder, unreadable))) return false;
    step::check_folder(folder, working / output);
    return true;
  });
}

bool is_heterogeneous(const Words& words, const Words& own_words) {
  const std::string groups = value_of(own_words, "--het-group").value_or("");
  return std::ranges::find(words, ":") != words.end() ||
         groups.find_first_of(",-") != std::string::npos;
}

bool is_mpirun_daemon(const std::string& program) {
  const std::string name = std::filesystem::path(program).filename();
  return name == "orted" || name == "prted" || name.starts_with("hydra_");
}

// mpirun sends its srun's messages to /dev/null, so this goes where mpirun's own do.
void tell_mpirun_user(const std::string& line) {
  struct stat own {};
  const bool is_muted = fstat(STDERR_FILENO, &own) == 0 && S_ISCHR(own.st_mode) && isatty(2) == 0;
  os::UniqueFd parents;
  if (is_muted) {
    parents = os::open_file("/proc/" + std::to_string(getppid()) + "/fd/2", O_WRONLY | O_APPEND);
  }
  os::print_message(line, parents ? parents.get() : STDERR_FILENO);
}

void check_allocation(const Words& words, const Words& own_words) {
  std::optional<std::string> native = value_of(own_words, "--profile");
  if (!native) native = options::own_variable("SBATCH_PROFILE");
  if (!native) native = options::own_variable("SALLOC_PROFILE");
  if (!native) native = value_of(script_directives(words), "--profile");
  if (!is_requested(native.value_or(""))) return;
  const options::Settings settings = job_settings(options::own_variable);
  if (!site_objection()) check_output_early(settings.output, working_folder(own_words));
  if (const auto tags = tag_flags(options::own_variable)) setenv(kTagsVariable, tags->c_str(), 1);
}

// Gives the time of any earlier file.
std::filesystem::file_time_type open_rendezvous(const step::Rendezvous& rendezvous,
                                                const std::string& output) {
  step::check_writable(output);
  if (!rendezvous.write_status({})) {
    const int cause = errno;
    rendezvous.remove();
    errno = cause;
    os::throw_errno("cannot write the profile to " + output);
  }
  return step::written_at(output);
}

void issue_step_config(spank_t handle, const Words& own_words, const Words& command) {
  const options::Settings settings = job_settings(options::own_variable);
  ipc::StepConfig step_config = step::make_step_config(
      settings, {.job_id = std::to_string(item<std::uint32_t>(handle, S_JOB_ID)),
                 .step_id = std::to_string(item<std::uint32_t>(handle, S_JOB_STEPID)),
                 .key_suffix = os::random_token(4),
                 .command = command,
                 .environment = os::words_of(environ),
                 .folder = working_folder(own_words)});
  if (has_placement_variable || step::has_placement_flag(own_words)) {
    step_config.binder = "user";
  } else if (settings.bind == "auto" && site_chose_binding(item<std::uint32_t>(handle, S_JOB_ID))) {
    step_config.binder = "site";
  }

  const step::Rendezvous rendezvous(step_config.parts);
  const auto earlier_output = step::unless_stalled(
      [rendezvous, output = step_config.output] { return open_rendezvous(rendezvous, output); });
  step_config.is_rendezvous_late = !earlier_output;
  setenv(step::kStepConfigVariable, ipc::Fields(step_config).encode().c_str(), 1);
  profiled_step = new ProfiledStep{
      rendezvous,
      {.shown_output = step_config.shown_output,
       .output = step_config.output,
       .spool_pattern = step::spool_pattern(settings, step_config.key),
       .earlier_output = earlier_output.value_or(std::filesystem::file_time_type::clock::now()),
       .node_count = static_cast<int>(item<std::uint32_t>(handle, S_JOB_NNODES)),
       .timeout_ns = settings.peer_timeout_ns}};
}

}  // namespace

// Before the job waits in the queue. prepare_step() checks again, knowing more.
void check_submission() {
  // Later, srun sets these variables itself. In tasks, the first comes with SLURM_CPU_BIND_TYPE.
  has_placement_variable = step::has_placement_variable() ||
                           (is_set("SLURM_CPU_BIND") && !is_set("SLURM_CPU_BIND_TYPE"));
  is_inside_job = is_set("SLURM_JOB_ID");
  const Words words = command_line();
  if (words.empty()) return;
  const auto program = std::find_if(words.begin() + 1, words.end(), os::is_program);
  const Words own_words(words.begin(), program);
  if (spank_context() != S_CTX_LOCAL) return check_allocation(words, own_words);
  // What looked like the program may have been an option's value, as in "-J test".
  const bool is_unsure = std::any_of(program, words.end(), [](const std::string& word) {
    return is_profile_flag(word) || word.starts_with("--chdir") || word.starts_with("-D");
  });
  if (is_unsure || only_inherits_profiling(own_words)) return;
  if (!srun_is_asked(own_words) || site_objection()) return;
  check_output_early(job_settings(options::own_variable).output, working_folder(own_words));
}

void prepare_step(spank_t handle) {
  // Such as salloc's interactive step, whose inner steps have files of their own.
  if (item<std::uint32_t>(handle, S_JOB_STEPID) > SLURM_MAX_NORMAL_STEP_ID) return;
  const Words words = command_line();
  Words command = job_command(handle);
  // For --multi-prog, srun puts the file's text after its name.
  const auto is_multi_prog = [](const std::string& word) { return word.starts_with("--mul"); };
  if (command.size() > 1 && std::ranges::any_of(words, is_multi_prog) &&
      std::ranges::find(words, command[1]) == words.end()) {
    command.erase(command.begin() + 1);
  }
  const Words own_words(words.begin(), words.end() - std::min(command.size(), words.size()));
  const bool has_components = is_heterogeneous(words, own_words);
  if (!srun_is_asked(has_components ? words : own_words)) return;

  static std::atomic_flag has_been_called;  // Each component of a step comes here on a thread.
  if (has_been_called.test_and_set()) return;
  if (is_mpirun_daemon(command[0])) {
    return tell_mpirun_user(
        "the ranks that mpirun starts on other nodes are not profiled. Use `srun --profile=all "
        "PROGRAM`, or `mpirun rankscope run -- PROGRAM`");
  }
  if (has_components) {
    return os::print_message("this step runs unprofiled: heterogeneous steps are not supported");
  }
  if (const auto objection = site_objection()) {
    return os::print_message("this step runs unprofiled: " + *objection);
  }
  try {
    issue_step_config(handle, own_words, command);
  } catch (const std::exception& error) {
    if (!only_inherits_profiling(own_words)) throw;
    os::print_message(std::string("this step runs unprofiled: ") + error.what());
  }
}

void wait_for_profile() {
  if (profiled_step == nullptr) return;
  for (const std::string& line :
       step::wait_for_outcome(profiled_step->rendezvous, profiled_step->wait)) {
    os::print_message(line);
  }
}

}  // namespace rankscope::spank
