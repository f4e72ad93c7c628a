#include <dlfcn.h>
#include <glob.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>
#include <map>

#include "runtime/cli/install/checkup.hpp"
#include "runtime/cli/install/programs.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/epilog_waits.hpp"

namespace rankscope::cli {
namespace {

namespace fs = std::filesystem;
using Line = std::vector<std::string>;

constexpr const char* kPluginName = "spank_rankscope.so";
constexpr int kDeepestInclude = 8;

Line words_of(std::string_view text) {
  Line words(1);
  for (const char letter : text.substr(0, text.find('#'))) {
    if (letter != ' ' && letter != '\t' && letter != '\r') {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

// The lines of one of Slurm's files, with those that it includes.
void read_lines(const fs::path& file, std::vector<Line>& lines, int depth = 0) {
  const std::string text = os::read_file(file).value_or("");
  for (const std::string_view line : os::split(text, '\n')) {
    Line words = words_of(line);
    if (words.size() == 2 && os::lower_case(words[0]) == "include" && depth < kDeepestInclude) {
      glob_t matches{};
      glob((file.parent_path() / words[1]).c_str(), 0, nullptr, &matches);
      for (std::size_t match = 0; match < matches.gl_pathc; ++match) {
        read_lines(matches.gl_pathv[match], lines, depth + 1);
      }
      globfree(&matches);
    } else if (!words.empty()) {
      lines.push_back(std::move(words));
    }
  }
}

// By key, in lower case.
std::map<std::string, std::string> read_slurm_conf(const fs::path& file) {
  std::vector<Line> lines;
  read_lines(file, lines);
  std::map<std::string, std::string> values;
  for (const Line& line : lines) {
    const std::size_t equals = line[0].find('=');
    values[os::lower_case(line[0].substr(0, equals))] = line[0].substr(equals + 1);
  }
  return values;
}

std::optional<fs::path> find_slurm_conf() {
  if (const auto chosen = options::own_variable("SLURM_CONF")) return *chosen;
  for (const char* folder :
       {"/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf"}) {
    if (fs::path file = fs::path(folder) / "slurm.conf"; os::read_file(file)) return file;
  }
  return std::nullopt;
}

// "22.05": a plugin serves one major release.
std::optional<std::string> release_built_for(const fs::path& plugin, std::string& error) {
  void* library = dlopen(plugin.c_str(), RTLD_LAZY | RTLD_LOCAL);
  const void* version = library == nullptr ? nullptr : dlsym(library, "plugin_version");
  if (version == nullptr) {
    error = dlerror();
    return std::nullopt;
  }
  const unsigned number = *static_cast<const unsigned*>(version);
  return fmt::format("{}.{:02}", number >> 16U, (number >> 8U) & 0xffU);
}

void check_loading(Checkup& checkup, const fs::path& plugin) {
  std::string error;
  const std::optional<std::string> release = release_built_for(plugin, error);
  if (!release && plugin.is_absolute()) {
    return checkup.fail("plugin", error, "correct the path in plugstack.conf, or install it again");
  }
  const Finished version = run_program({"srun", "--version"});
  // Complaints about plugins come first.
  const std::string_view lines = os::trimmed(version.output);
  const std::string slurm(lines.substr(lines.rfind('\n') + 1));
  if (!version.ok) {
    return checkup.fail("Slurm", "srun --version: " + slurm, "put a working srun on PATH");
  }
  if (release && slurm.find(" " + *release + ".") == slurm.npos) {
    return checkup.fail("plugin",
                        fmt::format("built for Slurm {}, but this is {}", *release, slurm),
                        "rebuild rankscope against this Slurm's headers");
  }
  if (run_program({"srun", "--help"}).output.find("--profile-output") == std::string::npos) {
    return checkup.fail("plugin", "srun does not offer --profile-output",
                        "run 'srun -vvv --help' to see why Slurm skips the plugin");
  }
  checkup.good("plugin", fmt::format("{} is loaded by {}", plugin.string(), slurm));
  std::error_code absent;
  if (plugin.is_absolute() && !fs::equivalent(plugin, os::private_file(kPluginName), absent)) {
    checkup.warn("plugin", "it belongs to another installation than this command",
                 "run that installation's bin/rankscope doctor");
  }
}

void check_plugin_line(Checkup& checkup, const Line& line, options::Settings& settings) {
  if (line[0] != "optional") {
    checkup.warn("plugin", fmt::format("it is '{}', so no job starts if it cannot load", line[0]),
                 "begin its line in plugstack.conf with 'optional'");
  }
  check_loading(checkup, line[1]);
  for (std::size_t word = 2; word < line.size(); ++word) {
    try {
      settings.read_site_argument(line[word]);
    } catch (const options::BadValue& error) {
      checkup.fail("site keys", error.what(), "correct it; spank_rankscope(8) lists the keys");
    }
  }
  if (!settings.disable_file.empty() && access(settings.disable_file.c_str(), F_OK) == 0) {
    checkup.warn("site keys", "profiling is turned off", "remove " + settings.disable_file);
  }
}

void check_cgroups(Checkup& checkup, const std::string& tracker) {
  const auto is_version_2 = [](const char* path) {
    struct statfs mount {};
    return statfs(path, &mount) == 0 && mount.f_type == CGROUP2_SUPER_MAGIC;
  };
  if (!tracker.empty() && tracker != "proctrack/cgroup") {
    checkup.good("cgroups", tracker + ": agents are confined only as far as Slurm uses cgroups");
  } else if (is_version_2("/sys/fs/cgroup")) {
    checkup.good("cgroups",
                 "v2: agents have their job's CPUs and devices, and limits of their own");
  } else if (is_version_2("/sys/fs/cgroup/unified")) {
    checkup.warn("cgroups", "hybrid v1 and v2, which Slurm does not support",
                 "boot with systemd.unified_cgroup_hierarchy=1");
  } else {
    checkup.good("cgroups",
                 "v1: agents have their job's CPUs and devices, and limits of their own");
  }
}

// Root runs code from there, in slurmstepd and as the launcher.
void check_owners(Checkup& checkup, const fs::path& plugin) {
  std::error_code absent;
  const fs::path folder = fs::canonical(plugin, absent).parent_path();
  if (absent) return;
  std::vector<fs::path> paths{folder / plugin.filename(), folder / "rankscope-launch", folder};
  while (paths.back().has_relative_path()) paths.push_back(paths.back().parent_path());
  for (const fs::path& path : paths) {
    struct stat found {};
    if (stat(path.c_str(), &found) != 0) continue;
    const bool is_shared =
        (found.st_mode & S_IWOTH) != 0 || ((found.st_mode & S_IWGRP) != 0 && found.st_gid != 0);
    // In a sticky folder above it, such as /tmp, others cannot replace what is root's.
    const bool is_open = is_shared && ((found.st_mode & S_ISVTX) == 0 || path == folder);
    if (found.st_uid == 0 && !is_open) continue;
    return checkup.fail(
        "owners",
        fmt::format("{} can be changed by {}, and root runs code from it", path.string(),
                    found.st_uid != 0 ? fmt::format("user {}", found.st_uid) : "others than root"),
        "install under a prefix that only root can write, such as /opt/rankscope");
  }
  checkup.good("owners", "only root can change " + folder.string());
}

void check_epilog(Checkup& checkup, const std::string& timeout, const options::Settings& settings) {
  const std::int64_t timeout_ns = os::to_integer(timeout).value_or(0) * kSecondNs;
  const std::int64_t wait_ns = step::epilog_waits(settings, timeout_ns).merge_ns;
  const std::string fact =
      "a node waits up to " + os::format_duration(wait_ns) + " for a job's profile";
  if (wait_ns >= settings.merge_timeout_ns) return checkup.good("epilog", fact);
  checkup.warn("epilog", fact + ", to stay within Slurm's timeout of " + timeout + " s",
               "raise that timeout, or large cancelled jobs will need `rankscope merge`");
}

// slurmstepd is then inside that namespace, and so is all that it starts.
void check_namespaces(Checkup& checkup, const std::string& type, const fs::path& folder) {
  const std::string text = os::read_file(folder / "namespace.yaml").value_or("");
  if (!type.ends_with("linux") || text.find("CLONE_NEWPID") == std::string::npos) return;
  checkup.warn(
      "namespace",
      "with CLONE_NEWPID agents die with their job, so one that is cancelled or times out leaves "
      "only its spools",
      "take CLONE_NEWPID out of namespace.yaml, or merge the spools with `rankscope merge`");
}

}  // namespace

options::Settings check_slurm(Checkup& checkup) {
  options::Settings settings;
  // Without a slurm.conf, Slurm's commands would search the network for a controller.
  const std::optional<fs::path> file = find_slurm_conf();
  if (!file || !os::read_file(*file)) {
    checkup.warn("Slurm",
                 fmt::format("{} was not found, so only 'rankscope run' is checked",
                             file.value_or("slurm.conf").string()),
                 "on a cluster, set SLURM_CONF to its path");
    settings.read_variables(options::own_variable, true);
    return settings;
  }
  auto conf = read_slurm_conf(*file);
  const std::string& chosen = conf["plugstackconfig"];
  const fs::path stack = file->parent_path() / (chosen.empty() ? "plugstack.conf" : chosen);
  std::vector<Line> lines;
  read_lines(stack, lines);
  std::erase_if(
      lines, [](const Line& line) { return line.size() < 2 || !line[1].ends_with(kPluginName); });
  if (lines.empty()) {
    checkup.fail("plugin", stack.string() + " does not load it; 'rankscope run' needs no plugin",
                 "add the line: optional " + os::private_file(kPluginName).string());
    settings.read_variables(options::own_variable, true);
    return settings;
  }
  if (lines.size() > 1) {
    checkup.fail("plugin", fmt::format("{} loads it {} times", stack.string(), lines.size()),
                 "keep one line");
  }
  check_plugin_line(checkup, lines.front(), settings);
  check_cgroups(checkup, conf["proctracktype"]);
  check_owners(checkup, lines.front()[1]);
  check_epilog(checkup,
               conf[conf.contains("epilogtimeout") ? "epilogtimeout" : "prologepilogtimeout"],
               settings);
  check_namespaces(checkup, conf["namespacetype"], file->parent_path());
  return settings;
}

}  // namespace rankscope::cli
