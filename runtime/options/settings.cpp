#include "runtime/options/settings.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "runtime/options/output_pattern.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::options {
namespace {

using Text = std::string_view;

std::int64_t parse_time_of_at_least(Text text, Text least) {
  const std::int64_t ns = parse_duration_ns(text);
  if (ns < parse_duration_ns(least)) throw BadValue("it must be at least " + std::string(least));
  return ns;
}

bool is_none(Text text) { return os::lower_case(os::trimmed(text)) == "none"; }

std::optional<std::int64_t> parse_length(Text text) {
  return is_none(text) ? std::nullopt : std::optional(parse_time_of_at_least(text, "1ns"));
}

std::string parse_absolute_path(Text text) {
  if (!text.starts_with('/')) throw BadValue("'" + os::valid_utf8(text) + "' is not a full path");
  return std::string(text);
}

constexpr std::array kOptions{
    Option{"output", "PATH", nullptr,
           "The profile's path, or a folder; %j job, %s step, %x job name, %u user, %A %a array, "
           "%q{VAR} (default: rankscope-%j.%s.h5)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             check_output_pattern(text);
             settings.output = text;
           }},
    Option{
        "trace", "LIST", "mpi,cuda,nvtx,metrics,stacks,io,openmp,pytorch",
        "What to record: mpi, cuda, nvtx, metrics, stacks, io, openmp, pytorch, cpu; or all, none",
        Scope::kUser,
        [](Settings& settings, Text text) { settings.sources = parse_sources(text); }},
    Option{"bind", "POLICY", "auto", "How to bind ranks: auto, numa, core, gpu or none",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.bind = parse_choice(text, {"auto", "numa", "core", "gpu", "none"});
           }},
    Option{"delay", "TIME", nullptr, "Start the timeline this long after the step starts",
           Scope::kUser,
           [](Settings& settings, Text text) { settings.delay_ns = parse_duration_ns(text); }},
    Option{"duration", "TIME", nullptr, "End the timeline this long after the delay", Scope::kUser,
           [](Settings& settings, Text text) { settings.duration_ns = parse_length(text); }},
    Option{"last", "TIME", nullptr, "Keep only this much of the timeline, back from the step's end",
           Scope::kUser,
           [](Settings& settings, Text text) { settings.last_ns = parse_length(text); }},
    Option{"capture", "TRIGGER", nullptr,
           "Keep the timeline only inside nvtx:RANGE[@DOMAIN][:SKIP[:COUNT]], cuda "
           "(cudaProfilerStart) or pcontrol (MPI_Pcontrol)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.capture = is_none(text) ? Capture{} : Capture::parse(text);
           }},
    Option{"ranks", "LIST", "all", "The ranks that get a timeline, such as 0,4-7", Scope::kUser,
           [](Settings& settings, Text text) { settings.ranks = RankList::parse(text); }},
    Option{"interval", "TIME", "1s", "Time between metric samples", Scope::kUser,
           [](Settings& settings, Text text) {
             settings.interval_ns = parse_time_of_at_least(text, "1ms");
           }},
    Option{
        "sample-rate", "N", nullptr,
        "Most looks a second at each thread's call path; fewer on a node with many (default: 29)",
        Scope::kUser,
        [](Settings& settings, Text text) {
          settings.sample_rate = os::to_integer<int>(os::trimmed(text)).value_or(0);
          if (settings.sample_rate < 1 || settings.sample_rate > 1000)
            throw BadValue("'" + os::valid_utf8(text) + "' is not a number from 1 to 1000");
        }},
    Option{"max-size", "SIZE", nullptr,
           "Most spool per node; past it the middle of the timeline goes, and totals go on "
           "(default: 1G)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.max_size_bytes =
                 is_none(text) ? std::nullopt : std::optional(parse_size_bytes(text));
           }},
    Option{"comm-kernels", "TEXT,...", nullptr,
           "Count kernels whose names hold one of these as communication", Scope::kUser,
           [](Settings& settings, Text text) { settings.comm_kernels = parse_patterns(text); }},
    Option{"gpu-stall", "TIME", nullptr,
           "Ask CUPTI for unfinished GPU work once none has finished for this long (default: 5m)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.gpu_stall_ns =
                 is_none(text) ? std::nullopt : std::optional(parse_time_of_at_least(text, "1s"));
           }},
    Option{"stall", "TIME", nullptr,
           "The least time without progress after which a hang is announced (default: 5m)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.stall_ns =
                 is_none(text) ? std::nullopt : std::optional(parse_time_of_at_least(text, "2s"));
           }},
    Option{"on-stall", "ACTION", nullptr, "What to do then besides: cancel, or a shell command",
           Scope::kUser,
           [](Settings& settings, Text text) {
             const bool cancels = os::lower_case(os::trimmed(text)) == "cancel";
             settings.on_stall = cancels ? "cancel" : is_none(text) ? "" : os::trimmed(text);
           }},
    Option{"cupti-buffer", "SIZE", nullptr, "The smallest buffer that CUPTI gets (default: 32K)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.cupti_buffer_bytes = parse_size_bytes(text);
             if (settings.cupti_buffer_bytes < 32 << 10 || settings.cupti_buffer_bytes > 64 << 20)
               throw BadValue("it must be from 32K to 64M");
           }},
    Option{"log", "on|off", nullptr,
           "Write each node's debug log beside the profile, as OUTPUT.NODE.log (default: off)",
           Scope::kUser,
           [](Settings& settings, Text text) {
             settings.writes_log = parse_choice(text, {"on", "off"}) == "on";
           }},
    Option{"name", "NAME", nullptr, "The run's name (default: the job's)", Scope::kUser,
           [](Settings& settings, Text text) {
             if (os::trimmed(text).empty()) throw BadValue("it needs some text");
             settings.name = text;
           }},
    Option{"tag", "KEY=VALUE,...", nullptr, "Labels to store with the run", Scope::kUser,
           [](Settings& settings, Text text) { settings.tags = parse_tags(text); }},

    Option{"spool-dir", "FOLDER", "/var/tmp", "Node-local folder for compressed events",
           Scope::kSite,
           [](Settings& settings, Text text) { settings.spool_dir = parse_absolute_path(text); }},
    Option{"chunk-dir", "FOLDER", "/dev/shm", "Node-local folder, in memory, for mapped chunks",
           Scope::kSite,
           [](Settings& settings, Text text) { settings.chunk_dir = parse_absolute_path(text); }},
    Option{"agent-memory", "SIZE", "512M", "Most memory for a node's agent and writers",
           Scope::kSite,
           [](Settings& settings, Text text) {
             settings.agent_memory_bytes = parse_size_bytes(text);
             if (settings.agent_memory_bytes < 128 << 20)
               throw BadValue("it must be at least 128M");
           }},
    Option{"merge-timeout", "TIME", "10m", "Most time for writing the profile", Scope::kSite,
           [](Settings& settings, Text text) {
             settings.merge_timeout_ns = parse_time_of_at_least(text, "1ms");
           }},
    Option{"peer-timeout", "TIME", "30s",
           "How long an agent may be silent before it counts as dead", Scope::kSite,
           [](Settings& settings, Text text) {
             settings.peer_timeout_ns = parse_time_of_at_least(text, "1s");
           }},
    Option{"env", "NAME=VALUE", nullptr, "A variable for agents and writers; repeatable",
           Scope::kSite,
           [](Settings& settings, Text text) {
             if (text.find('=') == Text::npos || text.starts_with('=')) {
               throw BadValue("'" + os::valid_utf8(text) + "' is not NAME=VALUE");
             }
             settings.agent_variables.emplace_back(text);
           }},

    Option{"native", "on|off", "on", "Whether Slurm's own --profile turns rankscope on",
           Scope::kPlugin,
           [](Settings& settings, Text text) {
             settings.native = parse_choice(text, {"on", "off"}) == "on";
           }},
    Option{
        "disable-file", "PATH", nullptr, "While this file exists, jobs run unprofiled",
        Scope::kPlugin,
        [](Settings& settings, Text text) { settings.disable_file = parse_absolute_path(text); }},
};

}  // namespace

std::span<const Option> option_table() { return kOptions; }

std::string Option::variable() const {
  std::string text = std::string("RANKSCOPE_") + name;
  for (char& letter : text) letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return text;
}

std::string Option::help_with_default() const {
  return fallback == nullptr ? help : std::string(help) + " (default: " + fallback + ")";
}

std::optional<std::string> own_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

Settings::Settings() {
  for (const Option& option : kOptions) {
    if (option.fallback != nullptr) set(option.name, option.fallback, option.name);
  }
}

void Settings::set(std::string_view key, std::string_view value, std::string_view spelling) {
  const auto* option = std::ranges::find(kOptions, key, &Option::name);
  if (option == kOptions.end()) {
    std::vector<std::string> names;
    names.reserve(kOptions.size());
    for (const Option& known : kOptions) names.emplace_back(known.name);
    throw BadValue(os::valid_utf8(spelling) + " is not one of " + os::joined(names, ", "));
  }
  try {
    option->apply(*this, value);
  } catch (const BadValue& error) {
    throw BadValue(std::string(spelling) + ": " + error.what());
  }
  if (option->scope == Scope::kUser) effective[option->name] = value;
  if (size_ceiling_bytes_ && (!max_size_bytes || max_size_bytes > size_ceiling_bytes_)) {
    max_size_bytes = size_ceiling_bytes_;
    effective["max-size"] = std::to_string(*size_ceiling_bytes_) + "B";
  }
}

void Settings::set_user_option(std::string_view key, std::string_view value) {
  const auto* option = std::ranges::find(kOptions, key, &Option::name);
  if (option != kOptions.end() && option->scope == Scope::kUser) set(key, value, key);
}

void Settings::read_site_argument(std::string_view key_and_value) {
  const std::size_t equals = std::min(key_and_value.find('='), key_and_value.size());
  const std::string key(key_and_value.substr(0, equals));
  if (key == "max-size") size_ceiling_bytes_.reset();
  set(key, key_and_value.substr(std::min(equals + 1, key_and_value.size())),
      "the key '" + key + "' in plugstack.conf");
  if (key == "max-size") size_ceiling_bytes_ = max_size_bytes;
}

void Settings::read_variables(const Lookup& lookup, bool with_site_keys) {
  for (const Option& option : kOptions) {
    if (option.scope == Scope::kPlugin || (option.scope == Scope::kSite && !with_site_keys))
      continue;
    const auto value = lookup(option.variable());
    if (value && !value->empty()) set(option.name, *value, option.variable());
  }
}

}  // namespace rankscope::options
