// The one table behind --profile-NAME, `rankscope run --NAME`, RANKSCOPE_NAME and the site's keys.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/options/values.hpp"

namespace rankscope::options {

// Finds a variable of the job's environment.
using Lookup = std::function<std::optional<std::string>(const std::string& name)>;
std::optional<std::string> own_variable(const std::string& name);

// A new one holds the table's defaults.
struct Settings {
  Settings();

  // Each throws BadValue, naming the option as the user spelled it.
  void set(std::string_view key, std::string_view value, std::string_view spelling);
  void set_user_option(std::string_view key, std::string_view value);  // never a key of the site
  void read_site_argument(std::string_view key_and_value);
  void read_variables(const Lookup& lookup, bool with_site_keys = false);

  std::string output;
  std::uint32_t sources = 0;
  std::string bind;
  std::int64_t delay_ns = 0;
  std::optional<std::int64_t> duration_ns, last_ns;
  Capture capture;
  RankList ranks;
  std::int64_t interval_ns = 0;
  int sample_rate = wire::kDefaultSampleRate;
  std::optional<std::int64_t> max_size_bytes = 1 << 30;
  std::optional<std::int64_t> gpu_stall_ns = 300'000'000'000;
  std::optional<std::int64_t> stall_ns = 300'000'000'000;
  std::string on_stall;  // empty, "cancel" or a command
  std::int64_t cupti_buffer_bytes = 32 << 10;
  std::vector<std::string> comm_kernels;
  bool writes_log = false;
  std::string name;
  std::vector<std::pair<std::string, std::string>> tags;

  bool native = true;
  std::string spool_dir, chunk_dir, disable_file;
  std::int64_t agent_memory_bytes = 0, merge_timeout_ns = 0, peer_timeout_ns = 0;
  std::vector<std::string> agent_variables;  // NAME=VALUE

  // The users' options that have a value, as text that set() accepts.
  std::map<std::string, std::string> effective;

 private:
  std::optional<std::int64_t> size_ceiling_bytes_;
};

enum class Scope : std::uint8_t {
  kUser,
  kSite,    // the site's key under the plugin; an option of `rankscope run`, which has no site
  kPlugin,  // the site's key only
};

struct Option {
  const char* name;
  const char* value_name;
  const char* fallback;  // nullptr for none
  const char* help;
  Scope scope;
  void (*apply)(Settings& settings, std::string_view value);

  [[nodiscard]] std::string variable() const;  // RANKSCOPE_NAME
  [[nodiscard]] std::string help_with_default() const;
};

std::span<const Option> option_table();

}  // namespace rankscope::options
