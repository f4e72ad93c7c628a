#include "runtime/analysis/folded_phases.hpp"

#include <unordered_map>

namespace rankscope::analysis {
namespace {

std::string without_numbers(const std::string& text) {
  std::string pattern;
  for (const char letter : text) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !pattern.ends_with('#')) pattern += is_digit ? '#' : letter;
  }
  return pattern;
}

}  // namespace

FoldedPhases::FoldedPhases(const Profile& profile)
    : profile_(profile),
      first_alike_(profile.names.size(), kNone),
      folded_(profile.phases.size(), kNone) {
  // "layer 3" comes again in every step, and "step 3" does not.
  constexpr std::size_t kFewestSteps = 5, kSurelySteps = 64;
  Rows<char> is_repeated(profile.names.size());
  for (Scan<SummaryRow> rows(profile.reader); const SummaryRow* row = rows.next();) {
    if (row->calls > 1) is_repeated[row->name] = 1;
  }
  std::unordered_map<std::string, std::vector<std::int32_t>> families;
  for (std::int32_t name = 0; profile.names.has(name); ++name) {
    if (profile.names[name].activity == Activity::kRange)
      families[without_numbers(profile.names[name].text)].push_back(name);
  }
  for (const auto& [pattern, names] : families) {
    const bool repeats = std::ranges::any_of(names, [&](int name) { return is_repeated[name]; });
    if (names.size() < (repeats ? kSurelySteps : kFewestSteps)) continue;
    for (const std::int32_t name : names) first_alike_[name] = names.front();
  }
  std::unordered_map<std::uint64_t, std::int32_t> firsts;
  for (std::int32_t phase = 0; profile.phases.has(phase); ++phase) {
    const std::int32_t name = profile.phases[phase].name;
    folded_[phase] = phase;
    if (profile.phases[phase].parent > phase) continue;  // Folding it could make a cycle.
    const std::uint64_t key =
        pair_key(parent(phase), first_alike_[name] >= 0 ? first_alike_[name] : name);
    folded_[phase] = firsts.try_emplace(key, phase).first->second;
  }
}

std::string FoldedPhases::label(std::int32_t phase) const {
  const std::int32_t name = profile_.phases[phase].name;
  const std::string& text = profile_.names[name].text;
  return first_alike_[name] >= 0 ? without_numbers(text) : text;
}

std::string FoldedPhases::path(std::int32_t phase) const {
  constexpr int kMostSteps = 12;
  std::string text;
  for (int steps = 0; phase >= 0; phase = parent(phase), ++steps) {
    if (steps > 0) text.insert(0, "/");
    if (steps == kMostSteps) return "..." + text;
    text.insert(0, label(phase));
  }
  return text;
}

}  // namespace rankscope::analysis
