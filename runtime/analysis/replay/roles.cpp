#include "runtime/analysis/replay/roles.hpp"

#include <cmath>

namespace rankscope::analysis {

Rows<Role> find_roles(const Profile& profile, const std::vector<RankSummary>& ranks) {
  constexpr double kNextToNothing = 0.1, kNearlyAll = 0.9;
  constexpr std::int64_t kFewestMessages = 3, kFewestClients = 2;
  struct Totals {
    double mpi_ns = 0, startup_ns = 0, sent = 0;
    TrafficRow most;
    std::int64_t clients = 0;
  };
  Rows<Totals> totals(profile.ranks.size());
  for (Scan<SummaryRow> rows(profile.reader); const SummaryRow* row = rows.next();) {
    const Name& name = profile.names[row->name];
    if (name.activity != Activity::kMpi) continue;
    const bool is_startup = name.mpi.role == "init" || name.mpi.role == "finalize";
    (is_startup ? totals[row->rank].startup_ns : totals[row->rank].mpi_ns) += row->total_ns;
  }
  for (Scan<TrafficRow> rows(profile.reader); const TrafficRow* row = rows.next();) {
    if (!profile.ranks.has(row->source) || !profile.ranks.has(row->dest)) continue;
    Totals& source = totals[row->source];
    source.sent += row->messages;
    if (row->messages > source.most.messages) source.most = *row;
  }
  const auto work_ns = [&](std::int32_t rank) {
    const Interval life = profile.ranks[rank].life;
    return life.end_ns - life.start_ns - totals[rank].startup_ns - totals[rank].mpi_ns;
  };
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    const TrafficRow& most = totals[rank].most;
    if (most.messages < kFewestMessages || most.messages < kNearlyAll * totals[rank].sent) continue;
    totals[most.dest].clients += work_ns(most.dest) < kNextToNothing * work_ns(rank) ? 1 : 0;
  }

  Rows<Role> roles(profile.ranks.size());
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    roles[rank].serves = totals[rank].clients >= kFewestClients;
    const RankSummary& its = ranks[rank];
    const Interval life = profile.ranks[rank].life;
    if (its.cpu_ns <= 0) continue;
    const double awake_ns = 1.0 * its.cpu_ns + std::max(its.cpu_wait_ns, 0L);
    // The last sample of a rank that was killed comes some time before its end.
    const double sampled_ns = std::max(its.cpu_sampled_ns - life.start_ns, 1L);
    const double asleep_ns = (life.end_ns - life.start_ns) * (1 - awake_ns / sampled_ns);
    roles[rank].asleep_ns = std::llround(std::max(asleep_ns - totals[rank].startup_ns, 0.0));
    roles[rank].running_share = its.cpu_ns / awake_ns;
  }
  return roles;
}

}  // namespace rankscope::analysis
