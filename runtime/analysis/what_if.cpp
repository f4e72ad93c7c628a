#include "runtime/analysis/what_if.hpp"

#include <fmt/format.h>

#include <map>
#include <stdexcept>

#include "runtime/analysis/critical_path.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::analysis {
namespace {

bool holds_rank(const Change& change, std::int32_t rank) {
  return change.ranks.empty() || std::ranges::any_of(change.ranks, [&](std::pair<int, int> run) {
           return run.first <= rank && rank <= run.second;
         });
}

class Selector {
 public:
  Selector(const Change& change, const Setting& setting)
      : change_(change),
        setting_(&setting),
        in_phase_(setting.profile.phases.size()),
        in_range_(setting.profile.phases.size()) {
    const FoldedPhases& phases = setting.phases;
    for (std::int32_t phase = 0; setting.profile.phases.has(phase); ++phase) {
      if (phases.fold(phase) != phase) continue;
      const std::int32_t parent = phases.parent(phase);
      in_phase_[phase] = static_cast<char>(
          in_phase_[parent] != 0 ||
          (change.phase && ("/" + phases.path(phase)).ends_with("/" + *change.phase)));
      in_range_[phase] =
          static_cast<char>(in_range_[parent] != 0 || phases.label(phase) == change.name);
    }
  }

  [[nodiscard]] bool has_phase(const Piece& piece) const {
    return !change_.phase || in_phase_[piece.phase] != 0;
  }
  [[nodiscard]] bool has_name(const Piece& piece) const {
    const Profile& profile = setting_->profile;
    return !change_.name || in_range_[piece.phase] != 0 ||
           profile.name_text(piece.name) == change_.name ||
           call_text(profile, piece.name) == change_.name;
  }
  [[nodiscard]] bool has_category(const Piece& piece) const {
    const Profile& profile = setting_->profile;
    return !change_.category || category_of(profile, piece) == change_.category ||
           (piece.name < 0 && piece.phase >= 0 &&
            profile.names[profile.phases[piece.phase].name].category == change_.category);
  }
  [[nodiscard]] bool selects(const Piece& piece) const {
    // Only a name or a phase reaches into start-up, which no change to the work would shorten.
    const bool is_open = piece.use != Piece::Use::kStartup || change_.name || change_.phase;
    return !piece.is_fixed() && is_open && holds_rank(change_, piece.rank) && has_phase(piece) &&
           has_name(piece) && has_category(piece);
  }

 private:
  Change change_;
  const Setting* setting_;
  Rows<char> in_phase_, in_range_;
};

// The texts with the most time.
std::string choices(const std::vector<Pieces::Total>& pieces, auto text_of) {
  constexpr std::size_t kMostChoices = 20;
  std::map<std::string, std::int64_t> sums;
  for (const Pieces::Total& piece : pieces) {
    if (piece.is_fixed()) continue;
    std::int64_t& sum_ns = sums[text_of(piece)];
    sum_ns = saturating_sum(sum_ns, std::max(piece.time_ns, 1L));
  }
  sums.erase("");
  std::vector<std::pair<std::string, std::int64_t>> all(sums.begin(), sums.end());
  keep_largest(
      all, [](const auto& entry) { return entry.second; }, kMostChoices);
  std::vector<std::string> texts;
  texts.reserve(all.size());
  for (const auto& [text, ns] : all) texts.push_back(os::shortened(os::printable(text), 80));
  if (sums.size() > all.size())
    texts.push_back(fmt::format("and {} more", sums.size() - all.size()));
  return texts.empty() ? "none" : os::joined(texts, ", ");
}

std::string why_nothing(const Change& change, const Setting& setting,
                        const std::vector<Pieces::Total>& pieces) {
  const Selector selector(change, setting);
  const auto none = [&](bool (Selector::*test)(const Piece&) const) {
    return std::ranges::none_of(pieces, [&](const Piece& it) { return (selector.*test)(it); });
  };
  const std::string phases =
      choices(pieces, [&](const Piece& piece) { return setting.phases.path(piece.phase); });
  if (none(&Selector::has_phase)) return "no phase has that name. The phases are: " + phases;
  if (none(&Selector::has_name)) {
    return "no call, kernel or range has that name. The calls and kernels are: " +
           choices(pieces, [&](const Piece& it) { return call_text(setting.profile, it.name); }) +
           ". The phases are: " + phases;
  }
  if (none(&Selector::has_category)) {
    return "nothing is of that category. The categories are: " +
           choices(pieces, [&](const Piece& it) { return category_of(setting.profile, it); });
  }
  Change on_any_rank = change;
  on_any_rank.ranks.clear();
  const Selector wider(on_any_rank, setting);
  Ranks ranks;
  for (const Piece& piece : pieces) {
    if (wider.selects(piece)) ranks.push_back(piece.rank);
  }
  make_set(ranks);
  if (ranks.empty()) return "nothing has all of that at once. The phases are: " + phases;
  return "those ranks have none of it. It is on " + os::format_ranks(ranks);
}

Ranks chosen_peers(const Change& change, const Workloads& workloads) {
  Ranks ranks = workloads.peers();
  std::erase_if(ranks, [&](int rank) { return !holds_rank(change, rank); });
  return ranks;
}

Scenario scenario_of(const Change& change, const Setting& setting, const Workloads& workloads,
                     const std::vector<Pieces::Total>& pieces) {
  const Profile& profile = setting.profile;
  const Selector selector(change, setting);
  const auto refuse = [&](const std::string& why) {
    throw std::runtime_error(fmt::format("--what-if {}: {}", os::printable(change.text), why));
  };
  if (std::ranges::all_of(pieces, &Piece::is_fixed))
    refuse("the profile has no timeline to replay");
  for (const auto& [first, last] : change.ranks) {
    if (profile.ranks.has(first)) continue;
    refuse(fmt::format("there is no rank {}. The ranks are 0-{}", first, profile.ranks.size() - 1));
  }
  if (std::ranges::none_of(pieces, [&](const Piece& piece) { return selector.selects(piece); }))
    refuse(why_nothing(change, setting, pieces));

  if (change.kind == Change::Kind::kScale || change.kind == Change::Kind::kNetwork) {
    return {[selector, &profile, change](const Piece& piece) {
      const bool is_of_kind = change.kind == Change::Kind::kScale || is_network(profile, piece);
      return is_of_kind && selector.selects(piece) ? change.factor : 1;
    }};
  }
  const Ranks ranks = chosen_peers(change, workloads);
  const bool balances = change.kind == Change::Kind::kBalance;
  if (!balances && ranks.size() == workloads.peers().size()) refuse("that leaves no peers");
  const Scenario level = workloads.level(
      ranks, workloads.slots(), balances ? Workloads::Target::kMean : Workloads::Target::kPeers);
  return {[=](const Piece& piece) { return selector.selects(piece) ? level.factor(piece) : 1; },
          balances && !change.phase};
}

}  // namespace

Loss plan_what_if(const std::vector<Change>& changes, const Setting& setting,
                  const Replay& replay) {
  const Workloads workloads(setting, replay);
  std::vector<Scenario> parts;
  parts.reserve(changes.size());
  for (const Change& change : changes)
    parts.push_back(scenario_of(change, setting, workloads, replay.pieces()));
  Loss plan;
  plan.fix = {[parts](const Piece& piece) {
                double factor = 1;
                for (const Scenario& part : parts) factor *= part.factor(piece);
                return factor;
              },
              std::ranges::any_of(parts, &Scenario::shares_work)};
  if (changes.size() > 1 || changes[0].kind != Change::Kind::kPeers) return plan;
  const Ranks ranks = chosen_peers(changes[0], workloads);
  for (const Workloads::Excess& excess : workloads.excesses(ranks)) {
    if (plan.fix->factor({ranks.front(), excess.slot.phase, kNone, excess.slot.use}) == 1) continue;
    plan.watch = workloads.watch(ranks, excess.slot);
    plan.levels_to_peers = true;
    break;
  }
  return plan;
}

WhatIf describe_what_if(const std::vector<Change>& changes, std::int64_t saving_ns,
                        std::int64_t length_ns) {
  WhatIf what_if{.saving_ns = saving_ns, .length_ns = length_ns - saving_ns};
  for (const Change& change : changes) what_if.changes.push_back(change.text);
  what_if.text =
      fmt::format("With {}, the run would take about {}: that would {} {} {} {} ({}).",
                  os::joined(what_if.changes, " and "), os::format_duration(what_if.length_ns),
                  saving_ns < 0 ? "add" : "save", os::format_duration(std::abs(saving_ns)),
                  saving_ns < 0 ? "to" : "of", os::format_duration(length_ns),
                  os::format_percent(ratio(std::abs(saving_ns), length_ns)));
  return what_if;
}

}  // namespace rankscope::analysis
