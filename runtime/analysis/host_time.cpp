#include "runtime/analysis/host_time.hpp"

#include <cmath>

#include "runtime/analysis/call_paths.hpp"

namespace rankscope::analysis {

std::int64_t HostTime::InPhase::work_ns() const {
  return std::max<std::int64_t>(total_ns - inner_ns - mpi_ns, 0);
}

HostTime::HostTime(const Profile& profile)
    : profile_(profile),
      threads_(profile.tracks.size()),
      ranks_(profile.ranks.size()),
      recorded_in_(profile.names.size()),
      takes_part_(profile.processes.size()),
      site_ids_(profile.stacks.size()) {
  for (std::int32_t row = 0; profile.processes.has(row); ++row)
    takes_part_[row] = static_cast<char>(profile.processes[row].world >= 0);
}

void HostTime::add_to_site(const Event& event) {
  constexpr std::size_t kMaxSitesOfRanks = 1 << 20;
  auto& ids = site_ids_[event.site];
  auto known = std::ranges::find(ids, event.name, &std::pair<std::int32_t, std::int32_t>::first);
  if (known == ids.end() && at_sites_.size() >= kMaxSitesOfRanks) return;
  if (known == ids.end()) known = ids.emplace(known, event.name, site_count_++);
  InPhase& sums = at_sites_[pair_key(known->second, event.rank)];
  sums.calls += event.calls;
  sums.total_ns += event.end_ns - event.start_ns;
}

// A line that was inlined in several places is one site.
std::vector<SiteTime> HostTime::site_times() const {
  using Key = std::tuple<std::string, std::string, std::int32_t, std::int32_t>;
  std::map<Key, std::map<std::int32_t, InPhase>> by_line;
  std::vector<std::map<std::int32_t, InPhase>*> by_id(site_count_);
  for (std::int32_t site = 0; site_ids_.has(site); ++site) {
    for (const auto& [name, id] : site_ids_[site]) {
      const Spot spot = site_of(profile_, site);
      by_id[id] = &by_line[{spot.function, spot.file, spot.line, name}];
    }
  }
  for (const auto& [key, time] : at_sites_) {
    InPhase& sums = (*by_id[first_of(key)])[second_of(key)];
    sums = {sums.calls + time.calls, sums.total_ns + time.total_ns};
  }
  std::vector<SiteTime> sites;
  for (const auto& [key, ranks] : by_line) {
    const auto& [function, file, line, name] = key;
    SiteTime& site =
        sites.emplace_back(SiteTime{{function, file, line, "", profile_.name_text(name)}});
    SpreadBuilder spread;
    for (const auto& [rank, time] : ranks) {
      site.calls += time.calls;
      spread.add(rank, time.total_ns);
    }
    site.time = spread.over(profile_.traced_ranks);
  }
  keep_largest(sites, [](const SiteTime& site) { return site.time.mean_ns + 1; });
  return sites;
}

HostTime::InPhase& HostTime::in_phase(const Event& event, std::int32_t phase) {
  ThreadCalls& thread = threads_[event.track];
  if (thread.phase != phase) {
    thread.phase = phase;
    thread.in_phase = &phases_[pair_key(event.rank, phase)];
  }
  return *thread.in_phase;
}

void HostTime::add_mpi_call(const Event& event) {
  const std::int64_t length_ns = event.end_ns - event.start_ns;
  if (event.phase >= 0) in_phase(event, event.phase).mpi_ns += length_ns;
  if (event.site >= 0) add_to_site(event);
  if (profile_.is_narrowed) {
    SummaryRow& total = totals_[pair_key(event.rank, event.name)];
    total = {event.rank, event.name, total.calls + event.calls, total.total_ns + length_ns,
             total.self_ns + length_ns};
  }
  const MpiRole role = profile_.names[event.name].mpi.role;
  RankState& rank = ranks_[event.rank];
  if (role == "init") {
    ++rank.seen_inits;
    if (rank.open_launches++ == 0) rank.launches.push_back({event.end_ns, -1});
  } else if (role == "finalize") {
    if (rank.launches.empty()) rank.launches.push_back({-1, -1});
    rank.open_launches = std::max<std::int64_t>(rank.open_launches - 1, 0);
    rank.launches.back().end_ns = rank.open_launches == 0 ? event.start_ns : -1;
  } else {
    if (role == "abort") rank.abort_ns = event.start_ns;
    threads_[event.track].calls += 1;
    threads_[event.track].mpi_ns += length_ns;
    if (!event.unfinished()) recorded_in_[event.name] += length_ns;
  }
}

void HostTime::add_range(const Event& event) {
  const std::int32_t phase = profile_.phase_opened_by(event);
  if (phase < 0) return;
  // A range that began before a window has its contents only from there on.
  const std::int64_t length_ns = profile_.recorded_ns(event.rank, {event.start_ns, event.end_ns});
  if (event.phase >= 0) in_phase(event, event.phase).inner_ns += length_ns;
  InPhase& own = in_phase(event, phase);
  own.calls += 1;
  own.total_ns += length_ns;
  if (event.unfinished()) ranks_[event.rank].last_phase = phase;
}

std::vector<NameTime> HostTime::read_summary(std::size_t ranks) {
  struct Totals {
    std::int64_t calls = 0, bytes = 0;
    SpreadBuilder total, self;
  };
  std::vector<Totals> totals(profile_.names.size());
  const auto add = [&](const SummaryRow* row) {
    if (row->rank < 0 || row->name < 0) return;
    Totals& sums = totals[row->name];
    sums.calls += row->calls;
    sums.bytes = saturating_sum(sums.bytes, std::max<std::int64_t>(row->bytes, 0));
    sums.total.add(row->rank, row->total_ns);
    sums.self.add(row->rank, row->self_ns);
    const Name& call = profile_.names[row->name];
    if (call.activity != Activity::kMpi) return;
    RankState& state = ranks_[row->rank];
    if (call.mpi.role == "init") state.inits += row->calls;
    (call.mpi.role == "init"       ? state.init_ns
     : call.mpi.role == "finalize" ? state.finalize_ns
                                   : state.mpi_ns) += row->total_ns;
  };
  for (const auto& [key, total] : totals_) add(&total);
  if (!profile_.is_narrowed) {
    for (Scan<SummaryRow> rows(profile_.reader); const SummaryRow* row = rows.next();) add(row);
  }
  std::vector<NameTime> names;
  for (std::size_t row = 0; row < totals.size(); ++row) {
    if (totals[row].calls <= 0) continue;
    const Name& name = profile_.names[row];
    names.push_back({name, totals[row].calls, totals[row].bytes, totals[row].total.over(ranks),
                     totals[row].self.over(ranks)});
  }
  // Marks take no time, and are kept all the same.
  keep_largest(
      names, [](const NameTime& name) { return name.total.mean_ns + 1; }, names.size());
  return names;
}

// Outside a window only the lengths of MPI_Init and MPI_Finalize are known.
std::vector<Interval> HostTime::spans_in_mpi(std::int32_t rank) const {
  const RankState& state = ranks_[rank];
  const Interval life = profile_.ranks[rank].life;
  std::vector<Interval> spans = state.launches;
  if (spans.empty() || (state.inits > 1 && state.seen_inits != state.inits)) spans = {{-1, -1}};
  if (spans.front().start_ns < 0) spans.front().start_ns = life.start_ns + state.init_ns;
  if (spans.back().end_ns < 0) spans.back().end_ns = life.end_ns - state.finalize_ns;
  return spans;
}

// A helper thread that sits in a receive must not make its rank look idle.
std::vector<double> HostTime::main_thread_shares() const {
  std::unordered_map<std::uint64_t, ThreadCalls> busiest;  // by rank and process
  std::vector<std::int64_t> all_ns(ranks_.size());
  for (std::size_t track = 0; track < threads_.size(); ++track) {
    const Track& owner = profile_.tracks[track];
    if (owner.rank < 0) continue;
    all_ns[owner.rank] += threads_[track].mpi_ns;
    ThreadCalls& main = busiest[pair_key(owner.rank, owner.process)];
    if (threads_[track].calls > main.calls) main = threads_[track];
  }
  std::vector<std::int64_t> main_ns(ranks_.size());
  for (const auto& [key, main] : busiest) main_ns[first_of(key)] += main.mpi_ns;
  std::vector<double> shares(ranks_.size(), 1);
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    if (all_ns[rank] > 0) shares[rank] = ratio(main_ns[rank], all_ns[rank]);
  }
  return shares;
}

std::vector<PhaseTime> HostTime::phase_times() const {
  struct Totals {
    std::int64_t calls = 0, total_ns = 0, mpi_ns = 0;
    SpreadBuilder total, work;
  };
  std::vector<Totals> totals(profile_.phases.size());
  for (const auto& [key, time] : phases_) {
    Totals& sums = totals[second_of(key)];
    sums.calls += time.calls;
    sums.total_ns += time.total_ns;
    sums.total.add(first_of(key), time.total_ns);
    sums.work.add(first_of(key), time.work_ns());
    for (std::int32_t phase = second_of(key); time.mpi_ns > 0 && phase >= 0;
         phase = profile_.phases[phase].parent) {
      totals[phase].mpi_ns += time.mpi_ns;
    }
  }
  const std::size_t ranks = std::max<std::size_t>(profile_.traced_ranks, 1);
  std::vector<PhaseTime> phases;
  for (const std::size_t row : largest_by(totals, [](const Totals& t) { return t.total_ns; })) {
    phases.push_back({profile_.phase_path(static_cast<std::int32_t>(row)), totals[row].calls,
                      totals[row].total.over(ranks), totals[row].work.over(ranks),
                      totals[row].mpi_ns / static_cast<std::int64_t>(ranks)});
  }
  return phases;
}

void HostTime::finish(Report& report) {
  report.names =
      read_summary(profile_.is_narrowed ? profile_.member_ranks : report.ranks_with_data());
  report.phases = phase_times();
  report.sites = site_times();
  const auto calls = std::ranges::find(report.names, Activity::kMpi, &NameTime::activity);
  if (calls != report.names.end() && calls->is_gloo()) report.library = "gloo";
  const std::vector<double> shares = main_thread_shares();
  const bool uses_init = std::any_of(ranks_.begin(), ranks_.end(),
                                     [](const RankState& rank) { return rank.init_ns > 0; });
  const bool uses_mpi = std::any_of(ranks_.begin(), ranks_.end(),
                                    [](const RankState& rank) { return rank.mpi_ns > 0; });
  SpreadBuilder work;
  SpreadBuilder startup;
  std::int64_t time_ns = 0;
  for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
    RankState& state = ranks_[rank];
    RankSummary& summary = report.ranks[rank];
    std::int64_t recorded_ns = 0;
    for (const Interval span : spans_in_mpi(rank)) {
      summary.time_ns += std::max<std::int64_t>(span.end_ns - span.start_ns, 0);
      recorded_ns += profile_.recorded_ns(rank, span);
    }
    if (profile_.is_narrowed) summary.time_ns = recorded_ns;
    summary.mpi_ns = std::clamp<std::int64_t>(
        std::llround(shares[rank] * state.mpi_ns) + state.polling_ns, 0, summary.time_ns);
    recorded_span_ns_ = std::max(recorded_span_ns_, recorded_ns);
    state.is_judged = profile_.ranks[rank].is_member && (uses_init ? state.init_ns > 0 : uses_mpi);
    if (!state.is_judged) continue;
    time_ns = std::max(time_ns, summary.time_ns);
    work.add(rank, summary.work_ns());
    startup.add(rank, state.init_ns + state.finalize_ns);
  }
  startup_ns_ = startup.over(0).mean_ns;
  // The rank that is missing may be the very one that the others waited for.
  const bool is_known = !profile_.is_narrowed || profile_.traced_ranks == profile_.member_ranks;
  if (time_ns == 0 || !report.ranks_without_data.empty() || !is_known) return;
  const Spread useful = work.over(0);
  report.cpu_efficiency = {
      .parallel = ratio(useful.mean_ns, time_ns),
      .load_balance = useful.max_ns > 0 ? ratio(useful.mean_ns, useful.max_ns) : 1,
      .communication = ratio(useful.max_ns, time_ns),
      .time_ns = time_ns};
}

}  // namespace rankscope::analysis
