// Groups the traces into nodes, and writes each node's part as its agent would have.
#include <fmt/format.h>

#include <algorithm>

#include "runtime/import/player.hpp"
#include "runtime/import/traces.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/spool/writer.hpp"

namespace rankscope::importing {
namespace {

using Node = std::vector<Trace*>;

// Files that name no host are one node for as long as their clocks agree.
std::vector<Node> nodes_of(std::deque<Trace>& traces) {
  std::map<std::pair<std::string, std::int64_t>, std::size_t> places;
  std::vector<Node> nodes;
  for (Trace& trace : traces) {
    const auto [place, is_new] = places.try_emplace({trace.host, trace.ahead_ns}, nodes.size());
    if (is_new) nodes.emplace_back();
    nodes[place->second].push_back(&trace);
  }
  return nodes;
}

class PartWriter {
 public:
  PartWriter(Traces& traces, const spool::Run& run, const os::Progress& progress)
      : traces_(traces), run_(run), progress_(progress) {
    std::int64_t end_ns = 0;
    for (const Trace& trace : traces.all()) {
      all_items_ += static_cast<double>(trace.count);
      shows_a_hang_ = shows_a_hang_ || trace.shows_a_hang;
      if (trace.count == 0) continue;
      zero_ns_ = std::min(zero_ns_, trace.start_ns + trace.epoch_ns - trace.ahead_ns);
      end_ns = std::max(end_ns, trace.end_ns + trace.epoch_ns - trace.ahead_ns);
    }
    zero_ns_ = std::min(zero_ns_, end_ns);
    // A dump has no times but those of its calls, and its rank outlived them all.
    for (Trace& trace : traces.all()) {
      if (trace.count > 0 && !shows_a_hang_) continue;
      trace.start_ns = zero_ns_ + trace.ahead_ns - trace.epoch_ns;
      trace.end_ns = end_ns + trace.ahead_ns - trace.epoch_ns;
    }
  }

  void write(const Node& node, int index, const std::filesystem::path& folder) {
    create_directories(folder);
    spool::Writer writer(folder);
    drain::Recording recording(writer);
    NodeTables tables(traces_.tables().catalog(), recording);
    spool::Catalog& catalog = recording.catalog();
    catalog.run = run_;
    // The node's clock is stored as ahead of the first by that much, as far as a profile can say
    // it.
    constexpr std::int64_t kFarthestNs = std::int64_t{1} << 59;
    const std::int64_t ahead_ns = std::clamp(node[0]->ahead_ns, -kFarthestNs, kFarthestNs);
    catalog.node = {.index = index,
                    .hostname = os::valid_utf8(node[0]->host),
                    .start_ns = ahead_ns,
                    .start_unix_ns = zero_ns_,
                    .end_ns = ahead_ns,
                    .finished = true};
    if (shows_a_hang_) catalog.node.ending = {Outcome("failed").text()};
    std::int64_t error_ns = kNone;
    for (Trace* trace : node) {
      play(*trace, tables, trace->epoch_ns - trace->ahead_ns - zero_ns_ + ahead_ns);
      error_ns = std::max(error_ns, trace->clock_error_ns);
    }
    if (error_ns != kNone) catalog.node.bursts = {{0, ahead_ns, error_ns}};
    if (index == 0) add_job(tables);
    for (NoteRow& note : recording.notes()) catalog.notes.push_back(std::move(note));
    writer.checkpoint(catalog);
    if (!writer.failure().empty()) throw std::runtime_error(writer.failure());
  }

 private:
  void play(Trace& trace, NodeTables& tables, std::int64_t shift_ns) {
    std::deque<Player> players;
    for (const TracedProcess& process : trace.processes)
      players.emplace_back(trace, process, tables, shift_ns);
    std::vector<sort::Run<Item>> runs;
    if (trace.items) runs.push_back(std::move(*trace.items));
    sort::RunMerger<Item> sorted(traces_.scratch(), std::move(runs));
    for (std::vector<Item> items(4096); !items.empty();) {
      items.resize(sorted.read(items));
      for (const Item& item : items) players[item.process].play(item);
      progress_((played_items_ += static_cast<double>(items.size())) / all_items_);
    }
    int rank = kNone;
    for (std::size_t index = 0; index < players.size(); ++index) {
      players[index].finish();
      const TracedProcess& traced = trace.processes[index];
      if (!traced.is_rank) continue;
      add_rank(traced, players[index].process(), tables);
      rank = traced.rank;
    }
    add_notes(trace, rank, tables.recording().catalog());
  }

  void add_rank(const TracedProcess& traced, const drain::Process& process,
                NodeTables& tables) const {
    spool::Catalog& catalog = tables.recording().catalog();
    const ProcessRow& row = process.row();
    catalog.ranks.push_back({.rank = traced.rank,
                             .task = traced.rank,
                             .source = "import",
                             .start_ns = row.start_ns,
                             .end_ns = row.end_ns,
                             .traced = true});
    catalog.windows.push_back(
        {.start_ns = row.start_ns, .end_ns = row.end_ns, .rank = traced.rank});
    catalog.node.end_ns = std::max(catalog.node.end_ns, row.end_ns);
    for (const auto& [comm, comm_rank] : traced.comm_ranks) {
      const int own = traces_.listed_members.contains(comm) ? kNone : tables.comm(comm);
      if (own != kNone) catalog.comms[own].members.push_back({comm_rank, process.index()});
    }
  }

  static void add_notes(const Trace& trace, int rank, spool::Catalog& catalog) {
    const auto note = [&](NoteCode code, const std::string& text) {
      catalog.notes.push_back(spool::make_note(code, os::valid_utf8(text), rank));
    };
    if (trace.senseless_events > 0) {
      catalog.ranks.back().lost_events = trace.senseless_events;
      note("import-incomplete",
           fmt::format("{} of {} had times that make no sense",
                       os::counted(trace.senseless_events, "event"), trace.name));
    }
    for (const auto& [kind, count] : trace.left_out)
      note("import-left-out",
           fmt::format("left out {} of the kind {}", os::counted(count, "event"), kind));
    if (trace.ahead_ns != 0) {
      note("import-clock-shifted",
           fmt::format("its collectives show its clock to be {} {}, to within {}",
                       os::format_duration(std::abs(trace.ahead_ns)),
                       trace.ahead_ns > 0 ? "ahead" : "behind",
                       os::format_duration(trace.clock_error_ns)));
    }
    if (trace.clock_error_ns == kNone && trace.host.empty() &&
        trace.processes[0].last_calls.empty())
      note("import-inferred",
           "it shares too few collectives with other ranks to check its clock, which is taken as "
           "it is");
  }

  // What belongs to no one node. A group lists its members, whether or not they left a file.
  void add_job(NodeTables& tables) const {
    spool::Catalog& catalog = tables.recording().catalog();
    for (NoteRow& note : traces_.tables().notes()) catalog.notes.push_back(std::move(note));
    if (traces_.all().size() > 1 && traces_.all()[0].host.empty()) {
      catalog.notes.push_back(spool::make_note(
          "import-inferred",
          "the files name no host, so ranks whose clocks agree are shown on one node"));
    }
    for (const auto& [comm, listed] : traces_.listed_members) {
      const int own = tables.comm(comm);
      if (own == kNone) continue;
      const int count = listed.empty() ? run_.task_count : static_cast<int>(listed.size());
      catalog.comms[own].member_count = count;
      for (int place = 0; place < count; ++place)
        catalog.comms[own].members.push_back(
            {.comm_rank = place, .process = kNone, .rank = listed.empty() ? place : listed[place]});
    }
  }

  Traces& traces_;
  const spool::Run& run_;
  const os::Progress& progress_;
  std::int64_t zero_ns_ = INT64_MAX;
  double all_items_ = 1, played_items_ = 0;
  bool shows_a_hang_ = false;
};

}  // namespace

void write_parts(Traces& traces, const spool::Run& run, const std::filesystem::path& folder,
                 const os::Progress& progress) {
  PartWriter writer(traces, run, progress);
  for (int index = 0; const Node& node : nodes_of(traces.all())) {
    writer.write(node, index, folder / std::to_string(index));
    ++index;
  }
}

}  // namespace rankscope::importing
