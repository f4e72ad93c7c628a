#include "runtime/merge/overview.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/merge/clock.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/spool/reader.hpp"

namespace rankscope::merge {
namespace {

using Part = Overview::Part;

void require_one_run(const std::map<std::string, std::string>& folders_by_key) {
  if (folders_by_key.size() == 1) return;
  std::vector<std::string> folders;
  folders.reserve(folders_by_key.size());
  for (const auto& [key, folder] : folders_by_key) {
    folders.push_back(std::filesystem::path(folder).parent_path());
  }
  throw std::runtime_error(fmt::format("these are the parts of {} runs; merge one at a time: {}",
                                       folders.size(), os::joined(folders, ", ")));
}

void collect_parts(const std::vector<std::vector<PartHeader>>& headers, Overview& overview,
                   Notes& notes) {
  std::map<std::string, Part> by_node;
  std::map<std::string, std::string> folders_by_key;
  std::string failure = "no writer speaks for a part";
  for (int writer = 0; writer < std::ssize(headers); ++writer) {
    for (std::size_t partition = 0; partition < headers[writer].size(); ++partition) {
      const PartHeader& header = headers[writer][partition];
      if (header.leads && !header.failure.empty()) {
        failure = header.failure;
        overview.partial = true;
        notes.add(spool::make_note("part-unreadable",
                                   fmt::format("a node and its {} are left out: {}",
                                               os::counted(header.events, "event"), failure)));
      }
      if (!header.failure.empty()) continue;
      Part& part = by_node[header.node];
      part.readers.insert(header.leads ? part.readers.begin() : part.readers.end(),
                          {writer, partition});
      if (!header.leads) continue;
      if (!part.folder.empty()) {
        throw std::runtime_error(
            fmt::format("{} and {} are copies of one node's part", part.folder, header.folder));
      }
      spool::Catalog catalog = spool::unpack<spool::Catalog>(header.catalog);
      part.folder = header.folder;
      part.node = std::move(catalog.node);
      part.rows = header.rows;
      // An agent that died went on spooling after its last checkpoint.
      if (!part.node.finished) part.node.end_ns = std::max(part.node.end_ns, header.latest_ns);
      overview.events += header.events;
      if (folders_by_key.empty()) overview.run = catalog.run;
      // The nodes of a snapshot may reach back unequally far.
      if (const std::int64_t last_ns = catalog.run.last_ns;
          part.node.ending.outcome == Outcome("running") && last_ns >= 0 &&
          (overview.run.last_ns < 0 || last_ns < overview.run.last_ns)) {
        overview.run.last_ns = last_ns;
      }
      folders_by_key.try_emplace(catalog.run.key, header.folder);
    }
  }
  if (folders_by_key.empty()) throw std::runtime_error(failure);
  require_one_run(folders_by_key);
  for (auto& [node, part] : by_node) {
    if (!part.folder.empty()) overview.parts.push_back(std::move(part));
  }
  std::ranges::stable_sort(overview.parts, {}, [](const Part& part) { return part.node.index; });
}

// A node that met no peer is placed by the time of day, beside one that did.
void settle_clocks(Overview& overview, Notes& notes) {
  for (Part& part : overview.parts) part.node.bursts = trusted_bursts(std::move(part.node.bursts));
  auto anchor = std::ranges::find_if(overview.parts,
                                     [](const Part& part) { return !part.node.bursts.empty(); });
  if (anchor == overview.parts.end()) {
    anchor = overview.parts.begin();
    anchor->node.bursts.emplace_back();
  }
  const auto unix_less = [](std::int64_t start_ns, const spool::Node& node) {
    return std::clamp<std::int64_t>(node.start_unix_ns, 0, 4 * kLatestTime) - plausible(start_ns);
  };
  const std::int64_t unix_less_first =
      unix_less(Clock(anchor->node.bursts, 0)(anchor->node.start_ns), anchor->node);
  overview.zero_ns = kLatestTime;
  for (int row = 0; Part & part : overview.parts) {
    spool::Node& node = part.node;
    if (node.bursts.empty()) {
      const std::int64_t offset_ns = unix_less_first - unix_less(node.start_ns, node);
      node.bursts.push_back({0, plausible(offset_ns), kNone});
      notes.add(
          spool::make_note(
              "clock-unsynchronized",
              "a node never measured its clock against the others, so it is placed by the time "
              "of day and may be off by milliseconds"),
          row);
    }
    overview.zero_ns = std::min(overview.zero_ns, Clock(node.bursts, 0)(node.start_ns));
    ++row;
  }
  overview.epoch_unix_ns = unix_less_first + overview.zero_ns;
}

void settle_ending(Overview& overview) {
  overview.outcome = Outcome("ok").text();
  std::tuple<bool, bool, std::int64_t> best{true, true, 0};
  for (const Part& part : overview.parts) {
    Clock clock(part.node.bursts, overview.zero_ns);
    overview.wall_ns = std::max(overview.wall_ns, clock(part.node.end_ns));
    const spool::Ending& ending = part.node.ending;
    const std::tuple rank{!ending.from_controller, ending.outcome == Outcome("ok"),
                          clock(ending.at_ns)};
    if (rank >= best) continue;
    best = rank;
    overview.outcome = ending.outcome;
  }
}

void settle_window(Overview& overview, Notes& notes) {
  const spool::Run& run = overview.run;
  const std::string wall = os::format_duration(overview.wall_ns);
  if (run.delay_ns > 0) overview.cut.from_ns = plausible(run.delay_ns);
  if (run.duration_ns >= 0)
    overview.cut.to_ns = plausible(run.delay_ns) + plausible(run.duration_ns);
  if (run.last_ns >= overview.wall_ns) {
    notes.add(spool::make_note(
        "window-whole-run",
        fmt::format("last={} is longer than the run, which took {}, so all of it is kept",
                    os::format_duration(run.last_ns), wall)));
  } else if (run.last_ns >= 0) {
    overview.cut.from_ns = std::max(overview.cut.from_ns, overview.wall_ns - run.last_ns);
  }
  if (run.delay_ns > overview.wall_ns) {
    notes.add(spool::make_note(
        "window-empty",
        fmt::format("the delay of {} is longer than the run, which took {}, so there are "
                    "whole-run totals and metrics but no timeline",
                    os::format_duration(run.delay_ns), wall)));
  }
}

void settle_gaps(Overview& overview) {
  std::vector<spool::Period> lacking;
  for (const Part& part : overview.parts) {
    const spool::Gap& gap = part.node.gap;
    if (gap.cause.empty()) continue;
    Clock clock(part.node.bursts, overview.zero_ns);
    std::int64_t from_ns = gap.start_ns;
    for (const spool::Period excerpt : gap.excerpts) {
      lacking.push_back({clock(from_ns), clock(excerpt.start_ns)});
      from_ns = excerpt.end_ns;
    }
    lacking.push_back({clock(from_ns), clock(gap.end_ns)});
  }
  std::ranges::sort(lacking, {}, &spool::Period::start_ns);
  std::vector<spool::Period>& gaps = overview.cut.gaps;
  for (const spool::Period gap : lacking) {
    if (gap.end_ns <= gap.start_ns) continue;
    if (gaps.empty() || gap.start_ns > gaps.back().end_ns) gaps.push_back(gap);
    gaps.back().end_ns = std::max(gaps.back().end_ns, gap.end_ns);
  }
}

void check_nodes(Overview& overview, Notes& notes) {
  for (int row = 0; const Part& part : overview.parts) {
    if (!part.node.finished) {
      overview.partial = true;
      notes.add(
          spool::make_note(
              "node-unfinished",
              fmt::format("the agent on {} ended before its tasks did, so what they did after "
                          "{} is missing",
                          part.node.hostname,
                          os::format_duration(
                              Clock(part.node.bursts, overview.zero_ns)(part.node.end_ns)))),
          row);
    }
    ++row;
  }
  const std::int64_t missing = overview.run.node_count - std::ssize(overview.parts);
  if (missing <= 0) return;
  overview.partial = true;
  notes.add(spool::make_note(
      "node-missing",
      fmt::format("{} of {} {} missing from this profile", os::format_count(missing),
                  os::counted(overview.run.node_count, "node"), missing == 1 ? "is" : "are")));
}

}  // namespace

PartHeader read_header(const Partition& partition) {
  PartHeader header{.folder = partition.folder, .leads = partition.leads()};
  try {
    std::array<spool::Survey, spool::kSegmentPrefixes.size()> surveys;
    for (std::uint32_t stream = 0; partition.leads() && stream < surveys.size(); ++stream) {
      surveys[stream] = spool::survey(partition.folder, stream);
    }
    header.events = surveys[spool::Layout<spool::Event>::kStream].rows;
    header.latest_ns = surveys[spool::Layout<spool::Event>::kStream].latest_ns;

    auto [rows_written, catalog] = spool::read_checkpoint(partition.folder);
    spool::Node& node = catalog.node;
    header.node =
        fmt::format("{} {} {} {}", catalog.run.key, node.index, node.hostname, node.start_ns);
    if (!partition.leads()) return header;
    for (std::uint32_t stream = 0; stream < surveys.size(); ++stream) {
      const bool forgetting =
          catalog.run.last_ns >= 0 && stream != spool::Layout<spool::Metric>::kStream;
      const std::int64_t missing = surveys[stream].missing(rows_written[stream], forgetting) -
                                   plausible(node.rows_skipped[stream]);
      header.rows += surveys[stream].rows + std::max<std::int64_t>(missing, 0);
    }
    // An agent that died went on deleting after its last checkpoint.
    if (!node.finished) {
      node.gap.end_ns =
          std::max(node.gap.end_ns, surveys[spool::Layout<spool::Event>::kStream].resumes_ns);
      node.gap.excerpts.clear();
    }
    node.hwloc_xml.clear();
    node.cpus.clear();
    header.catalog = spool::pack(spool::Catalog{.run = catalog.run, .node = node});
  } catch (const std::runtime_error& error) {
    header.failure = error.what();
  }
  return header;
}

Overview make_overview(const std::vector<std::vector<PartHeader>>& headers, Notes& notes) {
  Overview overview;
  collect_parts(headers, overview, notes);
  settle_clocks(overview, notes);
  settle_ending(overview);
  settle_window(overview, notes);
  settle_gaps(overview);
  check_nodes(overview, notes);
  return overview;
}

}  // namespace rankscope::merge
