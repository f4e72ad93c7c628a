// The plugin in srun, sbatch and salloc, where it runs as the user.
#include <fcntl.h>
#include <slurm/slurm.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/board.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/task_setup.hpp"
#include "runtime/step/ticket.hpp"
#include "spank/plugin.hpp"

namespace rankscope::spank {
namespace {

using Words = std::vector<std::string>;

struct ProfiledStep {
  step::Board board;
  step::Wait wait;
};
ProfiledStep* profiled_step = nullptr;  // never freed, as it is used from an exit handler
bool user_set_cpu_bind = false;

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
  const auto chosen = value_of(own_words, "--chdir");
  return std::filesystem::current_path() / chosen.value_or(value_of(own_words, "-D").value_or(""));
}

bool user_chose_binding(const Words& own_words) {
  const bool by_flag = std::ranges::any_of(own_words, [](const std::string& word) {
    return std::ranges::any_of(std::initializer_list<const char*>{"--cpu-b", "--cpu_b", "--mem-b",
                                                                  "--mem_b", "--hi", "--gpu-b"},
                               [&](const char* start) { return word.starts_with(start); });
  });
  return by_flag || is_set("SLURM_MEM_BIND") || is_set("SLURM_HINT") || is_set("SLURM_GPU_BIND") ||
         user_set_cpu_bind;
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
  step::say(line, parents ? parents.get() : STDERR_FILENO);
}

}  // namespace

// Before the job waits in the queue. prepare_step() checks again, knowing more.
void check_submission() {
  // Later, srun sets this variable itself, and in tasks it comes with SLURM_CPU_BIND_TYPE.
  user_set_cpu_bind = is_set("SLURM_CPU_BIND") && !is_set("SLURM_CPU_BIND_TYPE");
  const Words words = command_line();
  if (words.empty()) return;
  const Words own_words(words.begin(),
                        std::find_if(words.begin() + 1, words.end(), os::is_program));
  if (spank_context() != S_CTX_LOCAL) {
    std::optional<std::string> native = value_of(own_words, "--profile");
    if (!native) native = options::own_variable("SBATCH_PROFILE");
    if (!native) native = options::own_variable("SALLOC_PROFILE");
    if (!native) native = value_of(script_directives(words), "--profile");
    if (is_requested(native.value_or(""))) job_settings(options::own_variable);
    return;
  }
  if (!srun_is_asked(own_words) || site_objection()) return;
  const std::string output = job_settings(options::own_variable).output;
  const std::string fixed_part = output.substr(0, output.find('%'));
  // A field may stand for a folder that exists, inside one that the user cannot write.
  if (output.find("%q") != std::string::npos ||
      output.find('/', fixed_part.size()) != std::string::npos) {
    return;
  }
  const std::filesystem::path path = working_folder(own_words) / fixed_part;
  std::error_code unreadable;
  step::check_folder(is_directory(path, unreadable) ? path : path.parent_path(),
                     working_folder(own_words) / output);
}

void prepare_step(spank_t handle) {
  // Such as salloc's interactive step, whose inner steps have files of their own.
  if (item<std::uint32_t>(handle, S_JOB_STEPID) > SLURM_MAX_NORMAL_STEP_ID) return;
  const Words words = command_line();
  const Words command = job_command(handle);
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
    return step::say("this step runs unprofiled: heterogeneous steps are not supported");
  }
  if (const auto objection = site_objection()) {
    return step::say("this step runs unprofiled: " + *objection);
  }

  const options::Settings settings = job_settings(options::own_variable);
  step::Ticket ticket = step::make_ticket(
      settings, {.job_id = std::to_string(item<std::uint32_t>(handle, S_JOB_ID)),
                 .step_id = std::to_string(item<std::uint32_t>(handle, S_JOB_STEPID)),
                 .key_suffix = os::random_token(4),
                 .command = command,
                 .environment = step::words_of(environ),
                 .folder = working_folder(own_words)});
  if (user_chose_binding(own_words)) ticket.binder = "user";

  step::check_writable(ticket.output);
  const step::Board board(ticket.parts);
  if (!board.write_status({})) {
    const int cause = errno;
    board.remove();
    errno = cause;
    os::throw_errno("cannot write the profile to " + ticket.output);
  }
  setenv(step::kTicketVariable, step::to_fields(ticket).encode().c_str(), 1);
  profiled_step =
      new ProfiledStep{board,
                       {.shown_output = ticket.shown_output,
                        .output = ticket.output,
                        .spool_pattern = step::spool_pattern(settings, ticket.key),
                        .earlier_output = step::written_at(ticket.output),
                        .node_count = static_cast<int>(item<std::uint32_t>(handle, S_JOB_NNODES)),
                        .patience_ns = settings.peer_timeout_ns}};
}

void wait_for_profile() {
  if (profiled_step == nullptr) return;
  for (const std::string& line :
       step::wait_for_outcome(profiled_step->board, profiled_step->wait)) {
    step::say(line);
  }
}

}  // namespace rankscope::spank
