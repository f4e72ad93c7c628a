// Writes the man pages and the shell completion from the command and option tables.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/cli/command.hpp"
#include "runtime/cli/entry_points.hpp"
#include "runtime/options/settings.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {
namespace {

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

std::vector<const CLI::App*> commands_of(const CLI::App& app) { return app.get_subcommands({}); }

std::vector<const CLI::Option*> parameters_of(const CLI::App& app) {
  return app.get_options([&](const CLI::Option* option) {
    return option != app.get_help_ptr() && !option->get_group().empty();
  });
}

// CLI11 shows choices as NAME:{a,b}.
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t brace = type.find('{');
  if (brace == std::string::npos) return {};
  return CLI::detail::split(type.substr(brace + 1, type.size() - brace - 2), ',');
}

void add_usage(const CLI::App& command, const std::string& words, std::string& synopsis,
               std::string& details) {
  for (const CLI::App* inner : commands_of(command)) {
    details += fmt::format(".SS {}\n{}\n", inner->get_name(), roff(inner->get_description()));
    add_usage(*inner, fmt::format("{} {}", words, inner->get_name()), synopsis, details);
  }
  if (!commands_of(command).empty()) return;
  synopsis += fmt::format("\\fB{}\\fR", words);
  const auto parameters = parameters_of(command);
  if (std::ranges::any_of(parameters, &CLI::Option::nonpositional))
    synopsis += " [\\fIOPTION\\fR]...";
  for (const CLI::Option* parameter : parameters) {
    const auto choices = choices_of(*parameter);
    const std::string value =
        choices.empty() ? parameter->get_type_name() : os::joined(choices, " | ");
    const std::string shown =
        parameter->nonpositional() && parameter->get_items_expected() > 0 ? " " + value : "";
    const auto& letters = parameter->get_snames();
    details += entry((letters.empty() ? "" : "-" + letters[0] + ", ") + parameter->get_name(),
                     shown, parameter->get_description());
    if (parameter->nonpositional() && !parameter->get_required()) continue;
    const std::string word = roff(parameter->get_name() + shown);
    synopsis += parameter->get_required() ? fmt::format(" {}", word) : fmt::format(" [{}]", word);
    if (parameter->get_allow_extra_args()) synopsis += "...";
  }
  synopsis += "\n.br\n";
}

void write_pages(const std::filesystem::path& folder, const CLI::App& app) {
  std::string overview = std::string(kOverview) + ".SH COMMANDS\n";
  for (const CLI::App* command : commands_of(app)) {
    const std::string name = "rankscope-" + command->get_name();
    std::string synopsis = ".SH SYNOPSIS\n";
    std::string details;
    add_usage(*command, "rankscope " + command->get_name(), synopsis, details);
    if (!details.empty()) synopsis.append(".SH OPTIONS\n").append(details);
    save(folder / "man1" / (name + ".1"), page(name, 1, command->get_description(), synopsis));
    overview += entry(name + "(1)", "", command->get_description());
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
std::string branches(const std::string& path, const CLI::App& command) {
  std::string text;
  std::string names;
  for (const CLI::App* inner : commands_of(command)) {
    text += branches(fmt::format("{}{} ", path, inner->get_name()), *inner);
    names += inner->get_name() + " ";
  }
  if (!names.empty()) return text + fmt::format("    '{}'*) words='{}--help' ;;\n", path, names);
  text = fmt::format("    '{}'*)\n      case $previous in\n", path);
  for (const CLI::Option* parameter : parameters_of(command)) {
    if (!parameter->nonpositional()) continue;
    names += parameter->get_name() + " ";
    if (parameter->get_items_expected() == 0) continue;
    text += fmt::format("        {}) words='{}' ;;\n", parameter->get_name(),
                        os::joined(choices_of(*parameter), " "));
  }
  return text +
         fmt::format("        *) [[ $current != -* ]] || words='{}--help' ;;\n      esac ;;\n",
                     names);
}

}  // namespace

void describe(const char* share) {
  const std::filesystem::path folder = share;
  const auto app = make_app({});
  save(folder / "bash-completion/completions/rankscope",
       fmt::format(kCompletion, branches(" ", *app)));
  write_pages(folder / "man", *app);
  save(folder / "vocabulary.md", vocabulary_page());
  save(folder / "notes.md", notes_section());
}

}  // namespace rankscope::cli
