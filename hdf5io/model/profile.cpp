#include "hdf5io/model/profile.hpp"

namespace rankscope::model {
namespace {

// Each is read on its own.
constexpr std::size_t kMaxExcerpts = 32;

template <typename Row, typename Item>
void load(const Reader& reader, Rows<Item>& items) {
  for (Row& row : read_rows<Row>(reader)) items.add({std::move(row)});
}

// Sorts and joins the windows, and cuts them to the rank's life.
void normalise_windows(Rank& rank) {
  std::sort(rank.windows.begin(), rank.windows.end(),
            [](const Interval& a, const Interval& b) { return a.start_ns < b.start_ns; });
  std::vector<Interval> disjoint;
  for (Interval window : rank.windows) {
    window.start_ns =
        std::max(window.start_ns, disjoint.empty() ? rank.life.start_ns : disjoint.back().end_ns);
    window.end_ns = std::min(window.end_ns, rank.life.end_ns);
    if (window.end_ns > window.start_ns) disjoint.push_back(window);
  }
  rank.windows = std::move(disjoint);
}

}  // namespace

Profile::Profile(const Reader& reader) : reader(reader) {
  load<NameRow>(reader, names);
  load<NodeRow>(reader, nodes);
  load<CpuRow>(reader, cpus);
  load<GpuRow>(reader, gpus);
  load<RankRow>(reader, ranks);
  load<ProcessRow>(reader, processes);
  load<TrackRow>(reader, tracks);
  load<CommRow>(reader, comms);
  load<PhaseRow>(reader, phases);
  for (const StackRow& frame : read_rows<StackRow>(reader)) {
    stacks.add({frame.name, frame.parent});
    lines.add({frame.file, frame.line});
  }
  names[kNone].text = "(unnamed)";
  nodes[kNone].hostname = "(unknown node)";

  for (Name& name : names) {
    name.activity = activity_of(name.category, name.text, name.domain);
    if (name.category == Category("nccl")) name.nccl = classify_nccl(name.text);
    if (name.activity == Activity::kMpi)
      name.mpi = name.is_gloo() ? classify_gloo(name.text, name.domain) : classify_mpi(name.text);
    if (name.category == Category("pytorch") && name.domain == kTrainingDomain)
      name.training = TrainingPhase::parse(name.text);
  }
  for (std::int32_t row = 0; phases.has(row); ++row) {
    phase_by_parent_and_name_[pair_key(phases[row].parent, phases[row].name)] = row;
  }
  for (const NodeRow& node : nodes)
    clock_error_ns = std::max(clock_error_ns, 2 * node.clock_error_ns);
  Rows<std::int32_t> gpus_on_node(nodes.size());
  for (Gpu& gpu : gpus) gpu.number = gpus_on_node[gpu.node]++;
  link_ranks();
  find_windows();
  span = {0, reader.run().wall_ns};
  member_ranks = ranks.size();
}

Profile Profile::narrowed_to(std::int32_t world_comm) const {
  Profile part = *this;
  part.world = world_comm;
  part.is_narrowed = true;
  part.span = {span.end_ns, 0};
  part.traced_ranks = part.member_ranks = 0;
  for (Rank& rank : part.ranks) rank.is_member = false;
  for (const ProcessRow& process : processes) {
    if (process.world != world_comm || process.rank < 0) continue;
    Rank& rank = part.ranks[process.rank];
    rank.is_member = true;
    rank.life = {std::max(process.start_ns, 0L), process.end_ns > 0 ? process.end_ns : span.end_ns};
    rank.exit_code = process.exit_code;
    rank.signal = process.signal;
    part.span = {std::min(part.span.start_ns, rank.life.start_ns),
                 std::max(part.span.end_ns, rank.life.end_ns)};
  }
  for (Rank& rank : part.ranks) {
    if (!rank.is_member) rank.life = {};
    rank.traced = rank.is_member ? rank.traced : 0;
    normalise_windows(rank);
    part.member_ranks += rank.is_member ? 1 : 0;
    part.traced_ranks += rank.traced != 0 ? 1 : 0;
  }
  for (Track& track : part.tracks) {
    if (processes[track.process].world != world_comm) track.rank = kNone;
  }
  return part;
}

Profile Profile::narrowed_to(Interval period) const {
  Profile part = *this;
  part.span = period;
  part.is_narrowed = true;
  for (Rank& rank : part.ranks) {
    for (Interval& window : rank.windows) {
      window = {std::max(window.start_ns, period.start_ns), std::min(window.end_ns, period.end_ns)};
    }
    normalise_windows(rank);
  }
  return part;
}

Selection Profile::select(std::vector<std::string> columns) const {
  if (span.start_ns <= 0 && span.end_ns >= reader.run().wall_ns) return {std::move(columns)};
  return {std::move(columns), span.start_ns, span.end_ns + 1};
}

void Profile::link_ranks() {
  for (std::int32_t row = 0; processes.has(row); ++row) {
    std::int32_t& first = ranks[processes[row].rank].first_process;
    if (processes[row].rank >= 0 && first < 0) first = row;
  }
  for (std::int32_t row = 0; tracks.has(row); ++row) {
    Track& track = tracks[row];
    track.is_stream = track.kind == "stream";
    std::int32_t& first = ranks[track.rank].first_thread;
    if (track.rank >= 0 && !track.is_stream && first < 0) first = row;
  }
  for (Scan<CommMemberRow> members(reader); const CommMemberRow* member = members.next();) {
    if (member->comm < 0 || member->rank < 0) continue;
    comms[member->comm].members.push_back(member->rank);
    if (member->comm_rank >= 0)
      rank_in_comm_[pair_key(member->comm, member->comm_rank)] = member->rank;
    comms[member->comm].traced_members += ranks[member->rank].traced != 0 ? 1 : 0;
  }
  for (Comm& comm : comms) std::sort(comm.members.begin(), comm.members.end());
}

void Profile::find_windows() {
  const std::vector<WindowRow> windows = read_rows<WindowRow>(reader);
  for (const WindowRow& window : windows) {
    ranks[window.rank].windows.push_back({window.start_ns, window.end_ns});
    // Every rank has the same ones.
    if (window.excerpt == 1 && window.end_ns > window.start_ns && excerpts.size() < kMaxExcerpts &&
        window.start_ns >= (excerpts.empty() ? 0 : excerpts.back().end_ns)) {
      excerpts.push_back({window.start_ns, window.end_ns});
    }
  }
  const std::vector<Interval>& of_all = ranks[kNone].windows;
  for (Rank& rank : ranks) {
    rank.life.start_ns = std::max<std::int64_t>(rank.start_ns, 0);
    rank.life.end_ns =
        std::max(rank.life.start_ns, rank.end_ns > 0 ? rank.end_ns : reader.run().wall_ns);
    if (windows.empty() && reader.rows(EventRow::kTable) > 0) rank.windows = {rank.life};
    rank.windows.insert(rank.windows.end(), of_all.begin(), of_all.end());
    normalise_windows(rank);
    traced_ranks += rank.traced != 0 ? 1 : 0;
  }
}

std::string Profile::path(const Tree& tree, std::int32_t row, char separator, int max_steps) const {
  std::vector<std::int32_t> steps;
  for (; row >= 0 && std::ssize(steps) != max_steps; row = tree[row].parent)
    steps.push_back(tree[row].name);
  std::string path = row >= 0 ? std::string("...") + separator : "";
  for (; !steps.empty(); steps.pop_back()) {
    path += names[steps.back()].text;
    if (steps.size() > 1) path += separator;
  }
  return path;
}

std::string Profile::line_text(std::int32_t frame) const {
  const auto [file, line] = lines[frame];
  if (file < 0) return "";
  const std::string& path = names[file].text;
  return path.substr(path.rfind('/') + 1) + (line > 0 ? ":" + std::to_string(line) : "");
}

std::int32_t Profile::phase_opened_by(const EventRow& range) const {
  const auto found = phase_by_parent_and_name_.find(pair_key(range.phase, range.name));
  return found == phase_by_parent_and_name_.end() ? -1 : found->second;
}

std::int32_t Profile::member(std::int32_t comm, std::int32_t comm_rank) const {
  const auto found = rank_in_comm_.find(pair_key(comm, comm_rank));
  return found == rank_in_comm_.end() ? kNone : found->second;
}

std::int64_t Profile::recorded_ns(std::int32_t rank, Interval interval) const {
  const std::vector<Interval>& windows = ranks[rank].windows;
  auto window = std::partition_point(windows.begin(), windows.end(), [&](const Interval& earlier) {
    return earlier.end_ns <= interval.start_ns;
  });
  std::int64_t total = 0;
  for (; window != windows.end() && window->start_ns < interval.end_ns; ++window) {
    total +=
        std::min(window->end_ns, interval.end_ns) - std::max(window->start_ns, interval.start_ns);
  }
  return std::max<std::int64_t>(total, 0);
}

}  // namespace rankscope::model
