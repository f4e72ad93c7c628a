// Writes the man pages and the shell completion from the command and option tables.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/cli/command.hpp"
#include "runtime/options/settings.hpp"
#include "runtime/os/text.hpp"

namespace rankscope {
namespace {

using cli::Arity;
using cli::Command;
using cli::Parameter;

constexpr std::string_view kOverview = R"(.SH SYNOPSIS
.B srun \-\-profile=all
[\fB\-\-profile\-\fINAME\fR=\fIVALUE\fR]... \fIPROGRAM\fR
.br
.B rankscope
\fICOMMAND\fR [\fIARGUMENT\fR]...
.SH DESCRIPTION
rankscope binds each rank of a job, records what its CPU, MPI library and GPU did, and writes one
HDF5 file, however the job ended.
Where Slurm does not load its plugin, use \fBrankscope run\fR.
)";

constexpr std::string_view kPluginOverview = R"(.SH SYNOPSIS
.B optional
\fIPREFIX\fB/lib/rankscope/spank_rankscope.so\fR [\fIKEY\fR=\fIVALUE\fR]...
.SH DESCRIPTION
This line in \fBplugstack.conf\fR, on every login and compute node, gives Slurm the options in
\fBrankscope\fR(1).
Each of those is also a key, which sets its default.
\fBrankscope doctor\fR checks the installation.
.SH KEYS
)";

constexpr std::string_view kCompletion =
    R"sh(# Completion of rankscope for bash, and for zsh after `autoload bashcompinit; bashcompinit`.
_rankscope() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD-1]}} words=''
  local before=" ${{COMP_WORDS[*]:1:$((COMP_CWORD - 1))}} "
  COMPREPLY=()
  if [[ $current == = ]]; then
    current=''
  elif [[ $previous == = ]]; then
    previous=${{COMP_WORDS[COMP_CWORD-2]}}
  fi
  case $before in
    *' -- ') COMPREPLY=($(compgen -c -- "$current")); return ;;
    *' -- '*) return ;;
{}  esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _rankscope rankscope
)sh";

void save(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream(path) << text << std::flush)) {
    throw std::runtime_error("cannot write " + path.string());
  }
}

std::string roff(std::string_view text) {
  std::string escaped = text.starts_with('.') || text.starts_with('\'') ? "\\&" : "";
  for (const char letter : text) {
    escaped += letter == '\\' ? "\\e" : letter == '-' ? "\\-" : std::string(1, letter);
  }
  return escaped;
}

std::string page(const std::string& name, int section, const std::string& summary,
                 const std::string& body) {
  return fmt::format(
      ".TH {0} {1} \"\" \"rankscope {2}\"\n.ad l\n.nh\n.SH NAME\n{0} \\- {3}\n{4}.SH SEE ALSO\n"
      "\\fBrankscope\\fR(1), \\fBspank_rankscope\\fR(8), \\fBsrun\\fR(1), and the manual in\n"
      "\\fIPREFIX\\fB/share/rankscope/docs\\fR\n",
      roff(name), section, RANKSCOPE_VERSION, roff(summary), body);
}

std::string entry(const std::string& term, const std::string& value, const std::string& help) {
  return fmt::format(".TP\n\\fB{}\\fI{}\\fR\n{}\n", roff(term), roff(value), roff(help));
}

bool is_option(const Parameter& parameter) { return parameter.name.starts_with('-'); }

void describe(const Command& command, const std::string& words, std::string& synopsis,
              std::string& details) {
  for (const Command& inner : command.subcommands) {
    details += fmt::format(".SS {}\n{}\n", inner.name, roff(inner.summary));
    describe(inner, fmt::format("{} {}", words, inner.name), synopsis, details);
  }
  if (!command.subcommands.empty()) return;
  synopsis += fmt::format("\\fB{}\\fR", words);
  if (std::ranges::any_of(command.parameters, is_option)) synopsis += " [\\fIOPTION\\fR]...";
  for (const Parameter& parameter : command.parameters) {
    std::string value = parameter.value_name;
    if (!parameter.choices.empty()) value = os::joined(parameter.choices, " | ");
    const bool has_value = is_option(parameter) && parameter.arity != Arity::kFlag;
    const std::string shown = has_value ? " " + value : "";
    const std::string names = parameter.short_name + (parameter.short_name.empty() ? "" : ", ");
    details += entry(names + parameter.name, shown, parameter.help);
    if (is_option(parameter) && !parameter.required) continue;
    const std::string word = roff(parameter.name + shown);
    synopsis += parameter.required ? fmt::format(" {}", word) : fmt::format(" [{}]", word);
    if (parameter.arity == Arity::kMany) synopsis += "...";
  }
  synopsis += "\n.br\n";
}

void write_pages(const std::filesystem::path& folder, const std::vector<Command>& commands) {
  std::string overview = std::string(kOverview) + ".SH COMMANDS\n";
  for (const Command& command : commands) {
    const std::string name = "rankscope-" + command.name;
    std::string synopsis = ".SH SYNOPSIS\n";
    std::string details;
    describe(command, "rankscope " + command.name, synopsis, details);
    if (!details.empty()) synopsis.append(".SH OPTIONS\n").append(details);
    save(folder / "man1" / (name + ".1"), page(name, 1, command.summary, synopsis));
    overview += entry(name + "(1)", "", command.summary);
  }
  overview += ".SH OPTIONS OF SRUN, SBATCH AND SALLOC\nAny of them turns profiling on.\n";
  std::string plugin(kPluginOverview);
  for (const options::Option& option : options::option_table()) {
    const std::string help = option.help_with_default();
    if (option.scope != options::Scope::kUser) {
      plugin += entry(fmt::format("{}=", option.name), option.value_name, help);
      continue;
    }
    overview += entry(fmt::format("--profile-{}=", option.name), option.value_name,
                      fmt::format("{}. Variable: {}", help, option.variable()));
  }
  overview += ".SH EXIT STATUS\n" + entry("0", "", "Success") +
              entry("1", "", "A regression, or a failed check") +
              entry("2", "", "Wrong usage, or unusable input");
  save(folder / "man8/spank_rankscope.8",
       page("spank_rankscope", 8, "Slurm plugin of rankscope", plugin));
  save(folder / "man1/rankscope.1",
       page("rankscope", 1, "profile MPI, CUDA and NVTX on every rank", overview));
}

// The `case` branches for the words after `path`, the most specific first.
std::string branches(const std::string& path, const std::vector<Parameter>& parameters,
                     const std::vector<Command>& subcommands) {
  std::string text;
  std::string names;
  for (const Command& inner : subcommands) {
    text += branches(fmt::format("{}{} ", path, inner.name), inner.parameters, inner.subcommands);
    names += inner.name + " ";
  }
  if (!subcommands.empty())
    return text + fmt::format("    '{}'*) words='{}--help' ;;\n", path, names);
  text = fmt::format("    '{}'*)\n      case $previous in\n", path);
  for (const Parameter& parameter : parameters) {
    if (!is_option(parameter)) continue;
    names += parameter.name + " ";
    if (parameter.arity == Arity::kFlag) continue;
    text += fmt::format("        {}) words='{}' ;;\n", parameter.name,
                        os::joined(parameter.choices, " "));
  }
  return text +
         fmt::format("        *) [[ $current != -* ]] || words='{}--help' ;;\n      esac ;;\n",
                     names);
}

}  // namespace
}  // namespace rankscope

int main(int argc, char** argv) try {
  using namespace rankscope;
  if (argc != 2) throw std::runtime_error("usage: rankscope_describe SHARE_FOLDER");
  const std::filesystem::path share = argv[1];
  std::vector<cli::Command>& commands = cli::registered_commands();
  std::ranges::sort(commands, {}, &cli::Command::name);
  save(share / "bash-completion/completions/rankscope",
       fmt::format(kCompletion, branches(" ", {}, commands)));
  write_pages(share / "man", commands);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
