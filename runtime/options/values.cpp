#include "runtime/options/values.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <span>

#include "runtime/os/text.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::options {
namespace {

constexpr std::pair<std::string_view, wire::Source> kSources[] = {
    {"mpi", wire::kMpi},         {"cuda", wire::kCuda},       {"nvtx", wire::kNvtx},
    {"metrics", wire::kMetrics}, {"stacks", wire::kStacks},   {"io", wire::kIo},
    {"openmp", wire::kOpenMp},   {"pytorch", wire::kPyTorch}, {"cpu", wire::kCpu}};

struct Unit {
  std::string_view suffix;
  double factor;
};

// Leaves room to add a clock reading to any accepted time.
constexpr double kLargest = 1e18;

[[noreturn]] void refuse(std::string_view text, std::string_view expected) {
  throw BadValue("'" + os::valid_utf8(text) + "' is not " + std::string(expected));
}

std::optional<double> to_quantity(std::string_view text, std::span<const Unit> units) {
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc{} || text.starts_with('-')) return std::nullopt;
  const std::string suffix = os::lower_case(os::trimmed(text.substr(end - text.data())));
  const auto unit = std::ranges::find(units, suffix, &Unit::suffix);
  if (unit == units.end() || !(number * unit->factor <= kLargest)) return std::nullopt;
  return number * unit->factor;
}

// [[HH:]MM:]SS
std::optional<double> clock_time_to_ns(std::string_view text) {
  constexpr std::array<Unit, 1> kSeconds{{{"", 1e9}}};
  const auto fields = os::split(text, ':');
  double ns = 0;
  for (const std::string_view& field : fields) {
    const auto part = to_quantity(field, kSeconds);
    if (!part || (&field != fields.data() && *part >= 60e9)) return std::nullopt;
    ns = ns * 60 + *part;
  }
  if (fields.size() > 3 || ns > kLargest) return std::nullopt;
  return ns;
}

std::optional<int> to_count(std::string_view text) {
  const auto count = os::to_integer<int>(os::trimmed(text));
  return count && *count >= 0 ? count : std::nullopt;
}

}  // namespace

std::int64_t parse_duration_ns(std::string_view text) {
  constexpr std::array<Unit, 8> kUnits{{{"", 1e9},
                                        {"s", 1e9},
                                        {"ms", 1e6},
                                        {"us", 1e3},
                                        {"ns", 1},
                                        {"m", 60e9},
                                        {"min", 60e9},
                                        {"h", 3600e9}}};
  const std::string_view value = os::trimmed(text);
  const auto ns = value.find(':') == std::string_view::npos ? to_quantity(value, kUnits)
                                                            : clock_time_to_ns(value);
  if (!ns) refuse(text, "a time such as 20, 1.5s, 200ms, 5m, 1h or 01:30:00");
  return std::llround(*ns);
}

std::int64_t parse_size_bytes(std::string_view text) {
  constexpr std::array<Unit, 5> kUnits{
      {{"", 1}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}}};
  std::string value = os::lower_case(os::trimmed(text));
  // To Slurm a bare number is megabytes, and to most others bytes.
  const bool has_unit =
      !value.empty() && std::isalpha(static_cast<unsigned char>(value.back())) != 0;
  if (value.ends_with("b")) value.resize(value.size() - (value.ends_with("ib") ? 2 : 1));
  const auto bytes = to_quantity(value, kUnits);
  if (!has_unit || !bytes || *bytes < 1) refuse(text, "a size such as 500M or 20G");
  return std::llround(*bytes);
}

std::string parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  std::string choice = os::lower_case(os::trimmed(text));
  if (std::ranges::find(choices, choice) == choices.end()) {
    refuse(text, "one of " + os::joined({choices.begin(), choices.end()}, ", "));
  }
  return choice;
}

std::uint32_t parse_sources(std::string_view text) {
  std::vector<std::string_view> names;
  std::uint32_t all = 0;
  for (const auto& [name, source] : kSources) {
    names.push_back(name);
    all |= source;
  }
  names.insert(names.end(), {"all", "none"});
  const auto words = text.empty() ? std::vector{text} : os::split(text, ',');
  std::uint32_t sources = 0;
  for (const std::string_view word : words) {
    const std::string name = parse_choice(word, names);
    if (name == "none" && words.size() > 1) refuse(text, "a list: 'none' must stand alone");
    if (name == "all") sources |= all;
    for (const auto& [known, source] : kSources) sources |= known == name ? source : 0U;
  }
  return sources;
}

std::vector<std::pair<std::string, std::string>> parse_tags(std::string_view text) {
  std::vector<std::pair<std::string, std::string>> tags;
  for (const std::string_view tag : os::split(text, ',')) {
    const std::size_t equals = tag.find('=');
    const std::string key(os::trimmed(tag.substr(0, equals)));
    if (equals == std::string_view::npos || key.empty()) refuse(tag, "KEY=VALUE");
    std::erase_if(tags, [&](const auto& earlier) { return earlier.first == key; });
    tags.emplace_back(key, os::trimmed(tag.substr(equals + 1)));
  }
  if (tags.empty()) refuse(text, "KEY=VALUE");
  return tags;
}

RankList RankList::parse(std::string_view text) {
  constexpr std::string_view kExpected = "a list of ranks such as 0,4-7, or all";
  RankList list;
  if (os::lower_case(os::trimmed(text)) == "all") return list;
  for (const std::string_view range : os::split(text, ',')) {
    const std::size_t dash = range.find('-');
    const auto first = to_count(range.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : to_count(range.substr(dash + 1));
    if (!first || !last || *last < *first) refuse(text, kExpected);
    list.ranges_.emplace_back(*first, *last);
  }
  if (list.is_all()) refuse(text, kExpected);
  return list;
}

bool RankList::contains(int rank) const {
  return is_all() || std::ranges::any_of(ranges_, [rank](const auto& range) {
           return range.first <= rank && rank <= range.second;
         });
}

Capture Capture::parse(std::string_view text) {
  constexpr std::string_view kExpected = "nvtx:RANGE[@DOMAIN][:SKIP[:COUNT]], cuda or pcontrol";
  constexpr std::string_view kNvtxPrefix = "nvtx:";
  std::string_view rest = os::trimmed(text);
  const std::string lower = os::lower_case(rest);
  if (lower == "cuda") return {.trigger = Trigger::kCuda};
  if (lower == "pcontrol") return {.trigger = Trigger::kPcontrol};
  if (!lower.starts_with(kNvtxPrefix)) refuse(text, kExpected);
  rest.remove_prefix(kNvtxPrefix.size());

  // From the right, since a range's name may hold colons, as in "Solver::step".
  Capture capture{.trigger = Trigger::kNvtx};
  for (int taken = 0; taken < 2; ++taken) {
    const std::size_t colon = rest.rfind(':');
    if (colon == std::string_view::npos) break;
    const auto number = os::to_integer<int>(rest.substr(colon + 1));
    if (!number) break;
    if (taken == 1) capture.count = capture.skip;
    capture.skip = *number;
    rest = rest.substr(0, colon);
  }
  const std::size_t at = rest.rfind('@');
  capture.range = rest.substr(0, at);
  if (at != std::string_view::npos) capture.domain = rest.substr(at + 1);
  if (capture.range.empty() || capture.skip < 0 || capture.count.value_or(1) < 1) {
    refuse(text, kExpected);
  }
  return capture;
}

std::vector<std::string> parse_patterns(std::string_view text) {
  std::vector<std::string> patterns;
  for (std::string_view pattern : os::split(text, ',')) {
    // Any part of a name matches, so stars at the ends add nothing.
    pattern = os::trimmed(pattern);
    while (pattern.starts_with('*')) pattern.remove_prefix(1);
    while (pattern.ends_with('*')) pattern.remove_suffix(1);
    if (pattern.find('*') != std::string_view::npos)
      throw BadValue("'" + os::valid_utf8(pattern) + "' is taken as it is, so it can have no *");
    if (!pattern.empty()) patterns.emplace_back(pattern);
  }
  if (patterns.empty()) throw BadValue("it needs part of a kernel's name");
  return patterns;
}

}  // namespace rankscope::options
