#include "runtime/cli/report/changes.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <map>

#include "runtime/options/values.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {
namespace {

using analysis::Change;

double parse_factor(const std::string& text) {
  constexpr double kLargest = 1e6;
  char* rest = nullptr;
  const double number = std::strtod(text.c_str(), &rest);
  const std::string_view unit = os::trimmed(rest);
  const bool is_in_range = number >= 0 && number <= kLargest;
  if (rest == text.c_str() || (!unit.empty() && unit != "%") || !is_in_range) {
    throw std::runtime_error("factor takes a number from 0 to a million, such as 0.5 or 50%");
  }
  return unit.empty() ? number : number / 100;
}

Change::Kind parse_question(std::string_view word) {
  const std::string choice = options::parse_choice(word, {"balance", "network", "peers"});
  return choice == "balance"   ? Change::Kind::kBalance
         : choice == "network" ? Change::Kind::kNetwork
                               : Change::Kind::kPeers;
}

Change parse_words(const std::string& text) {
  Change change{.text = std::string(os::trimmed(text))};
  std::map<std::string, std::string> values;
  std::string* value = nullptr;
  for (const std::string_view word : os::split(text, ',')) {
    if (word.find('=') == std::string_view::npos) {
      // Lists of ranks and the names of kernels have commas of their own.
      if (value != nullptr && !os::trimmed(word).empty()) *value += "," + std::string(word);
      if (value == nullptr) change.kind = parse_question(os::trimmed(word));
      continue;
    }
    const auto [typed_key, typed_value] = os::split_assignment(word);
    std::string key = os::lower_case(os::trimmed(typed_key));
    if (key == "rank") key = "ranks";
    key = options::parse_choice(key, {"phase", "name", "category", "ranks", "factor"});
    if (values.contains(key)) throw std::runtime_error(key + " is given twice: repeat --what-if");
    value = &(values[key] = typed_value);
  }
  for (const auto& [key, untrimmed] : values) {
    const std::string given(os::trimmed(untrimmed));
    if (given.empty()) throw std::runtime_error(key + " has no value");
    if (key == "phase") change.phase = given;
    if (key == "name") change.name = given;
    if (key == "category") change.category = os::lower_case(given);
    if (key == "ranks") change.ranks = options::RankList::parse(given).ranges();
    if (key == "factor") change.factor = parse_factor(given);
  }
  const bool has_factor = values.contains("factor");
  if (change.kind == Change::Kind::kScale && values.size() == (has_factor ? 1 : 0)) {
    throw std::runtime_error(
        "give a phase, name, category or ranks to scale, or one of balance, network and peers");
  }
  if (change.kind == Change::Kind::kPeers && change.ranks.empty())
    throw std::runtime_error("say which ranks, as in peers,ranks=3");
  if (has_factor && (change.kind == Change::Kind::kPeers || change.kind == Change::Kind::kBalance))
    throw std::runtime_error("balance and peers work out their own factors");
  return change;
}

}  // namespace

Change parse_change(const std::string& text) {
  try {
    return parse_words(text);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("--what-if {}: {}", os::printable(text), error.what()));
  }
}

}  // namespace rankscope::cli
