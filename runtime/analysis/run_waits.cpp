#include "runtime/analysis/run_waits.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

namespace rankscope::analysis {
namespace {

// The tally has then missed much, or its rules leave out waits that the replay's count.
bool falls_short(std::int64_t tallied_ns, std::int64_t kept_ns) {
  constexpr double kNearlyAll = 0.9;
  return static_cast<double>(tallied_ns) < kNearlyAll * static_cast<double>(kept_ns);
}

std::string longest_text(const WaitRow& row) {
  return fmt::format("the longest wait is {}, from {}", os::format_duration(row.max_ns),
                     os::format_duration(row.max_start_ns));
}

}  // namespace

RunWaits::RunWaits(const Setting& setting, std::vector<WaitRow> early)
    : setting_(setting),
      profile_(setting.profile),
      rows_(read_rows<WaitRow>(profile_.reader)),
      waited_ns_(profile_.ranks.size()),
      caused_ns_(profile_.ranks.size()) {
  count_idle_polling();
  keep_losses_only();
  std::ranges::move(early, std::back_inserter(rows_));
  for (const WaitRow& row : rows_)
    waited_ns_[row.rank] = saturating_sum(waited_ns_[row.rank], row.total_ns);
  // A server loses nothing by waiting, though it passes the delay on.
  std::erase_if(rows_, [&](const WaitRow& row) { return setting.roles[row.rank].serves; });
  for (const WaitRow& row : rows_) {
    total_ns_ = saturating_sum(total_ns_, row.total_ns);
    if (profile_.ranks.has(row.cause))
      caused_ns_[row.cause] = saturating_sum(caused_ns_[row.cause], row.total_ns);
  }
}

void RunWaits::count_idle_polling() {
  Rows<std::int64_t> between_ns(profile_.ranks.size());
  for (WaitRow& row : rows_) {
    // A damaged file can have any numbers.
    row.total_ns = std::clamp(row.total_ns, 0L, profile_.span.end_ns);
    row.between_ns = std::clamp(row.between_ns, 0L, profile_.span.end_ns - row.total_ns);
    row.calls = std::clamp(row.calls, 0L, row.total_ns + row.between_ns);
    between_ns[row.rank] = saturating_sum(between_ns[row.rank], row.between_ns);
  }
  for (WaitRow& row : rows_) {
    const Role& role = setting_.roles[row.rank];
    const Interval life = profile_.ranks[row.rank].life;
    const std::int64_t queued_ns =
        std::llround((1 - role.running_share) *
                     static_cast<double>(life.end_ns - life.start_ns - role.asleep_ns));
    if (between_ns[row.rank] / 2 <= role.asleep_ns + queued_ns) row.total_ns += row.between_ns;
  }
}

// A helper thread that waits for messages is no loss, and a process's threads wait side by side.
void RunWaits::keep_losses_only() {
  Rows<std::int64_t> track_ns(profile_.tracks.size());
  std::erase_if(rows_, [&](const WaitRow& row) {
    const model::Track& track = profile_.tracks[row.track];
    const bool is_helper = !track.is_stream && track.id != profile_.processes[track.process].pid;
    if (row.rank < 0 || (is_helper && row.kind != to_string(WaitKind::kLateArrival))) return true;
    track_ns[row.track] = saturating_sum(track_ns[row.track], row.total_ns);
    return false;
  });
  Rows<std::int32_t> chief(profile_.processes.size(), kNone);
  for (std::int32_t row = 0; profile_.tracks.has(row); ++row) {
    std::int32_t& thread = chief[profile_.tracks[row].process];
    if (!profile_.tracks[row].is_stream && track_ns[row] > track_ns[thread]) thread = row;
  }
  std::erase_if(rows_, [&](const WaitRow& row) {
    const model::Track& track = profile_.tracks[row.track];
    return !track.is_stream && chief[track.process] != row.track;
  });
}

std::optional<WholeRunWaits> RunWaits::describe(const Report& report) const {
  WholeRunWaits waits{
      .is_lower_bound =
          std::ranges::count(report.notes, NoteCode("waits-missed").text(), &Note::code) > 0,
      .waited_ns = waited_ns_,
      .caused_ns = caused_ns_};
  std::int64_t kept_ns = 0;
  for (const RankSummary& rank : report.ranks) kept_ns = saturating_sum(kept_ns, rank.caused_ns);
  if (falls_short(total_ns_, kept_ns)) return std::nullopt;

  std::map<std::tuple<std::int32_t, std::string, std::int32_t>, WholeRunWaits::Cause> sums;
  for (const WaitRow& row : rows_) {
    const std::int32_t rank = profile_.ranks.has(row.cause) ? row.cause : kNone;
    WholeRunWaits::Cause& sum = sums[{rank, row.kind, row.name}];
    if (sum.kind.empty()) sum = {row.kind, rank, call_text(profile_, row.name)};
    sum.calls = saturating_sum(sum.calls, row.calls);
    sum.total_ns = saturating_sum(sum.total_ns, row.total_ns);
    if (row.max_ns <= sum.max_ns) continue;
    sum.max_ns = row.max_ns;
    sum.max_start_ns = row.max_start_ns;
  }
  for (auto& [key, sum] : sums) waits.causes.push_back(std::move(sum));
  keep_largest(waits.causes, [](const WholeRunWaits::Cause& cause) { return cause.total_ns; });
  return waits;
}

RunWaits::Blame RunWaits::blame(const Ranks& ranks, const Report& report) const {
  struct Victim {
    std::int64_t lost_ns = 0, hidden_ns = 0, returned_ns = 0;
  };
  const double hidden_share = report.gpu ? report.gpu->hidden_share() : 0;
  Blame blame;
  std::map<std::int32_t, Victim> victims;
  for (const WaitRow& row : rows_) {
    if (contains(ranks, row.rank)) {
      victims[row.cause].returned_ns += row.total_ns;
    } else if (contains(ranks, row.cause)) {
      Victim& victim = victims[row.rank];
      victim.lost_ns += row.total_ns;
      if (is_on_gpu(profile_, row.name))
        victim.hidden_ns += std::llround(hidden_share * static_cast<double>(row.total_ns));
      blame.total_ns += row.total_ns;
      blame.calls += row.calls;
      if (blame.longest == nullptr || row.max_ns > blame.longest->max_ns) blame.longest = &row;
      if (blame.chief == nullptr || row.total_ns > blame.chief->total_ns) blame.chief = &row;
    }
  }
  std::int64_t waited_ns = 0;
  for (const std::int32_t rank : ranks) waited_ns += waited_ns_[rank];
  for (const auto& [rank, victim] : victims) {
    blame.most_ns = std::max(blame.most_ns, victim.lost_ns);
    blame.own_ns = std::max(blame.own_ns,
                            victim.lost_ns - victim.hidden_ns - (waited_ns - victim.returned_ns));
  }
  return blame;
}

// Ranks that take turns to be late each cause their share of the waiting, and wait as much.
bool RunWaits::is_culprit(const Ranks& ranks, const Blame& blame) const {
  return ratio(blame.own_ns, profile_.span.end_ns) >= kWithOneCause &&
         (stands_out(ratio(blame.total_ns, total_ns_),
                     static_cast<double>(profile_.traced_ranks)) ||
          2 * waited_ns_[ranks[0]] < blame.own_ns);
}

void RunWaits::judge(const Report& report, std::vector<Loss>& losses) const {
  const bool is_lower_bound = report.whole_run_waits->is_lower_bound;
  const char* const at_least = is_lower_bound ? "at least " : "";
  std::vector<bool> is_named(profile_.ranks.size());
  for (Loss& loss : losses) {
    if (!loss.is_late()) continue;
    for (const std::int32_t rank : loss.ranks) is_named[rank] = true;
    const Blame whole = blame(loss.ranks, report);
    std::int64_t kept_ns = 0;
    for (const WaitTime& wait : report.waits)
      kept_ns += contains(loss.ranks, wait.rank) ? wait.direct_ns : 0;
    if (whole.longest == nullptr || falls_short(whole.total_ns, kept_ns)) continue;
    loss.closing_evidence.push_back(
        fmt::format("Over the whole run, other ranks wait {}{} for {}; {}.", at_least,
                    os::format_duration(whole.total_ns), loss.ranks.size() == 1 ? "it" : "them",
                    longest_text(*whole.longest)));
    if (loss.saving_is_estimate && !is_lower_bound) {
      loss.saving_ns = std::min(loss.saving_ns, whole.most_ns);
    } else if (!loss.saving_is_estimate && !is_lower_bound && whole.own_ns > 2 * loss.saving_ns &&
               is_culprit(loss.ranks, whole)) {
      loss.saving_ns = whole.most_ns;
      loss.saving_is_bound = true;
    }
  }

  const Budget budget{static_cast<double>(profile_.traced_ranks), profile_.span.end_ns};
  for (const std::size_t index : largest(caused_ns_, kMaxFindings)) {
    const Ranks ranks = {static_cast<std::int32_t>(index)};
    const Blame whole = blame(ranks, report);
    if (is_named[index] || whole.chief == nullptr || !is_culprit(ranks, whole)) continue;
    const auto vague = std::ranges::find_if(losses, [&](const Loss& loss) {
      return loss.kind == "imbalance" && contains(loss.ranks, ranks[0]);
    });
    // The totals are then the better measure, and name ranks that are equally slow together.
    if (vague != losses.end() && (is_lower_bound || vague->ranks != ranks)) continue;
    Loss loss{{.kind = whole.chief->kind,
               .cost_ns = whole.total_ns,
               .share = budget.share(whole.total_ns),
               .saving_ns = whole.most_ns,
               .saving_is_bound = true}};
    loss.ranks = ranks;
    loss.name = call_text(profile_, whole.chief->name);
    loss.is_of_whole_run = true;
    loss.text =
        fmt::format("Rank {} keeps other ranks waiting in {} for {}{} in all ({} of the run).",
                    index, brief(loss.name), at_least, os::format_duration(loss.cost_ns),
                    os::format_percent(loss.share));
    loss.evidence = {
        fmt::format("They wait for it in {}; {}.", os::counted(whole.calls, "call"),
                    longest_text(*whole.longest)),
        "The timeline keeps too little of that to say why. To see it, raise `max-size`, or choose "
        "that period with `delay` and `duration`."};
    if (vague != losses.end()) {
      loss.evidence.insert(loss.evidence.begin(), vague->text);
      losses.erase(vague);
    }
    losses.push_back(std::move(loss));
  }
}

}  // namespace rankscope::analysis
