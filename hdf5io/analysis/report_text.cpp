#include <fmt/core.h>

#include <cmath>
#include <map>

#include "hdf5io/analysis/catalog.hpp"
#include "hdf5io/analysis/format.hpp"

namespace rankscope::analysis {
namespace {

using Rows = std::vector<Page::Row>;

constexpr std::size_t kCommandWidth = 180, kNoteWidth = 600, kFunctionWidth = 34;
constexpr std::size_t kFunctionsPerPlace = 2;

std::string unless_zero(std::int64_t value, std::string (*format)(std::int64_t)) {
  return value == 0 ? "" : format(value);
}

std::string measure(double value, const std::string& unit) {
  const bool whole_number = std::abs(value) < 9e18;
  if (whole_number && (unit == "bytes" || unit == "B")) return size(std::llround(value));
  if (unit == "percent") return percent(value / 100);
  if (whole_number && unit == "ns") return duration(std::llround(value));
  const std::string number = whole_number && std::abs(value) >= 100 ? grouped(std::llround(value))
                                                                    : fmt::format("{:.3g}", value);
  return unit.empty() || unit == "count" ? number : number + " " + unit;
}

class TextReport {
 public:
  TextReport(const Report& report, std::size_t top) : report_(report), top_(top) {}

  std::string print() {
    header();
    findings();
    ending();
    efficiency();
    waits();
    phases();
    names();
    if (report_.gpu) gpus(*report_.gpu);
    if (report_.samples) samples(*report_.samples);
    messages(report_.messages);
    ranks();
    notes("Placement warnings", true);
    metrics();
    notes("Notes", false);
    return page_.text();
  }

 private:
  // A table of the first items, which says how many it leaves out.
  template <typename Item, typename ToRow>
  void table(std::string_view heading, std::string_view alignment, const Page::Row& titles,
             const std::vector<Item>& items, ToRow to_row) {
    Rows rows;
    for (std::size_t index = 0; index < std::min(top_, items.size()); ++index) {
      rows.push_back(to_row(items[index]));
    }
    section(heading, alignment, titles, std::move(rows), items.size());
  }

  void section(std::string_view heading, std::string_view alignment, const Page::Row& titles,
               Rows rows, std::size_t items = 0) {
    if (rows.empty()) return;
    page_.heading(items > rows.size() ? fmt::format("{} (top {} of {})", heading, rows.size(),
                                                    grouped(static_cast<std::int64_t>(items)))
                                      : std::string(heading));
    page_.table(alignment, titles, std::move(rows));
  }

  // The row's mean, then its extremes where there is more than one rank.
  void add_spread(Page::Row& row, const Spread& spread) const {
    const bool many = report_.ranks.size() > 1;
    row.insert(row.end(),
               {duration(spread.mean_ns), many ? duration(spread.min_ns) : "",
                many ? duration(spread.max_ns) : "", many ? std::to_string(spread.max_rank) : ""});
  }

  [[nodiscard]] bool windowed() const {
    return std::any_of(report_.ranks.begin(), report_.ranks.end(), [&](const RankSummary& rank) {
      return report_.recorded_ns < rank.time_ns - rank.time_ns / 20;
    });
  }
  [[nodiscard]] bool timeline_is_whole() const {
    return !windowed() && report_.traced_ranks == std::ssize(report_.ranks);
  }

  void header() {
    const RunInfo& run = report_.run;
    if (run.status != "complete") {
      std::string text = "PARTIAL PROFILE: events, a rank or a node are missing";
      if (report_.lost_events > 0) text += " (" + counted(report_.lost_events, "event") + " lost)";
      page_.paragraph(text + ". The figures cover what was kept; the notes at the end say more.");
      page_.blank_line();
    }
    std::string job = run.job_id.empty() ? "" : ", job " + run.job_id;
    if (!run.job_id.empty() && !run.step_id.empty()) job += "." + run.step_id;
    page_.paragraph(fmt::format("{}{}: {} on {}, {}, {}, outcome {}",
                                run.name.empty() ? report_.file : shortened(run.name, 60), job,
                                counted(std::ssize(report_.ranks), "rank"),
                                counted(report_.nodes, "node"), duration(run.wall_ns),
                                counted(report_.events, "event"), run.outcome));
    if (!run.command.empty()) page_.paragraph(shortened(run.command, kCommandWidth), "  $ ");
    if (report_.events == 0 && !report_.names.empty()) {
      page_.paragraph(
          "The file has only totals, so waits, phases and GPU figures are missing: no window kept "
          "an event, or it was saved with --no-timeline.",
          "  ");
    } else if (report_.events > 0 && !timeline_is_whole()) {
      page_.paragraph(
          fmt::format("Waits, phases and GPU figures cover the timeline: {} of {}. "
                      "The other totals cover the whole run.",
                      duration(report_.recorded_ns), counted(report_.traced_ranks, "rank")),
          "  ");
    }
  }

  void findings() {
    page_.heading("Findings");
    if (report_.findings.empty()) {
      const bool measured = report_.cpu_efficiency || report_.gpu_efficiency;
      page_.paragraph(measured ? "No significant loss to waiting, imbalance or communication."
                               : "None: the run has no MPI or GPU activity to judge.",
                      "  ");
    }
    int number = 0;
    for (const Finding& finding : report_.findings) {
      page_.paragraph(finding.text, fmt::format("  {}. ", ++number));
      for (const std::string& sentence : finding.evidence) page_.paragraph(sentence, "     - ");
    }
  }

  void ending() {
    if (!report_.ending) return;
    table("Where ranks were at the end", "llrll", {"ranks", "in", "for", "waiting for", "on"},
          report_.ending->blocked, [](const Ending::Blocked& group) -> Page::Row {
            return {number_list(group.ranks), group.name, duration(group.blocked_ns),
                    number_list(group.waits_for), group.detail};
          });
  }

  void efficiency() {
    Rows rows;
    const auto add = [&](const char* what, const std::optional<Efficiency>& value) {
      if (!value) return;
      const auto figure = [](double share) { return fmt::format("{:.2f}", share); };
      rows.push_back(
          {what, figure(value->parallel), figure(value->load_balance), figure(value->communication),
           value->orchestration ? figure(*value->orchestration) : "", duration(value->time_ns)});
    };
    add("CPU", report_.cpu_efficiency);
    add("GPU", report_.gpu_efficiency);
    section("Efficiency (above 0.80 is acceptable)", "lrrrrr",
            {"", "parallel", "load balance", "communication", "orchestration", "over"}, rows);
  }

  void waits() {
    std::vector<WaitTime> notable = report_.waits;
    std::erase_if(notable, [&](const WaitTime& wait) {
      return wait.total_ns() < report_.waits[0].total_ns() / 1000;
    });
    table("Waiting, by the rank that caused it", "rlllrrr",
          {"rank", "was", "for", "in phase", "times", "cost", "indirect"}, notable,
          [](const WaitTime& wait) -> Page::Row {
            const char* was = wait.kind == "late-arrival"  ? "last"
                              : wait.kind == "late-sender" ? "late to send"
                                                           : "late to receive";
            return {std::to_string(wait.rank),
                    was,
                    wait.name,
                    wait.phase,
                    grouped(wait.count) + " of " + grouped(wait.rounds),
                    duration(wait.total_ns()),
                    unless_zero(wait.indirect_ns, duration)};
          });
  }

  void phases() {
    const std::int64_t whole_ns = windowed() ? report_.recorded_ns : report_.run.wall_ns;
    table("Phases, per rank", "lrrrrrrrr",
          {"phase", "calls", "total", "run", "in MPI", "own work", "min", "max", "on rank"},
          report_.phases, [&](const PhaseTime& phase) {
            Page::Row row{phase.path, per_rank(phase.calls, grouped, report_.traced_ranks),
                          duration(phase.total.mean_ns),
                          percent(ratio(phase.total.mean_ns, whole_ns)),
                          unless_zero(phase.mpi_ns, duration)};
            add_spread(row, phase.work);
            return row;
          });
  }

  void names() {
    // In order of appearance, after these.
    std::vector<std::pair<std::string, std::string>> headings = {
        {"mpi", "MPI calls"},
        {"nccl", "NCCL"},
        {"kernel", "Kernels"},
        {"memcpy", "Copies"},
        {"memset", "Memory fills"},
        {"cuda_api", "CUDA calls"},
        {"sync", "Waits for GPUs"},
        {"driver", "CUDA driver delays"},
        {"memory", "GPU allocations"},
        {"nvtx", "NVTX ranges"},
        {"overhead", "Profiling overhead"}};
    std::map<std::string, std::vector<const NameTime*>> by_category;
    for (const NameTime& name : report_.names) {
      const auto known = [&](const auto& heading) { return heading.first == name.category; };
      if (headings.size() < 20 && std::none_of(headings.begin(), headings.end(), known)) {
        headings.emplace_back(name.category, name.category);
      }
      by_category[name.category].push_back(&name);
    }
    const bool phases_say_it_all =
        timeline_is_whole() && by_category["nvtx"].size() <= report_.phases.size();
    for (const auto& [category, heading] : headings) {
      if (category == "nvtx" && phases_say_it_all) continue;
      const std::vector<const NameTime*>& names = by_category[category];
      const bool incidental = category == "overhead" || category == "driver";
      if (incidental && !names.empty() && names[0]->total.max_ns < report_.run.wall_ns / 100)
        continue;
      table(heading + ", per rank", "lrrrrrrr",
            {"name", "calls", "bytes", "run", "mean", "min", "max", "on rank"}, names,
            [&](const NameTime* name) {
              const std::string text =
                  name->category == "kernel" ? without_parameters(name->text) : name->text;
              Page::Row row{name->domain.empty() ? text : text + "@" + name->domain,
                            per_rank(name->calls, grouped, report_.ranks.size()),
                            per_rank(name->bytes, size, report_.ranks.size()),
                            percent(ratio(name->total.mean_ns, report_.run.wall_ns))};
              add_spread(row, name->total);
              return row;
            });
    }
  }

  static std::string per_rank(std::int64_t total, std::string (*format)(std::int64_t),
                              std::size_t ranks) {
    const double mean = ratio(total, ranks);
    if (total > 0 && mean < 1) return "<" + format(1);
    return unless_zero(std::llround(mean), format);
  }

  void gpus(const GpuUse& gpu) {
    const std::int64_t time_ns = report_.gpu_efficiency->time_ns;
    std::vector<GpuUse::Device> devices = gpu.devices;
    keep_largest(
        devices, [](const GpuUse::Device& device) { return device.idle_ns + 1; }, devices.size());
    table("GPUs, most idle first", "llrrr", {"GPU", "ranks", "computing", "moving data", "idle"},
          devices, [&](const GpuUse::Device& device) -> Page::Row {
            return {device.label, number_list(device.ranks),
                    percent(ratio(device.compute_ns, time_ns)),
                    percent(ratio(device.active_ns - device.compute_ns, time_ns)),
                    percent(ratio(device.idle_ns, time_ns))};
          });
    table("GPU idle time, by what the host was doing", "lrr", {"host", "in all", "GPU time"},
          gpu.idle, [&](const GpuUse::Idle& idle) -> Page::Row {
            const std::string doing = idle.host == "before"  ? "(before the GPU's first work)"
                                      : idle.host == "after" ? "(after its last work)"
                                      : idle.host == "other" ? "own code"
                                      : idle.host == "phase" ? "own code, in " + idle.name
                                                             : idle.name;
            return {doing, duration(idle.idle_ns),
                    percent(ratio(idle.idle_ns, 1.0 * time_ns * std::ssize(gpu.devices)))};
          });
    table("Overlap with GPU computing", "lrr", {"", "in all", "overlapped"}, gpu.overlap,
          [](const GpuUse::Overlap& overlap) -> Page::Row {
            return {overlap.what, duration(overlap.total_ns),
                    percent(ratio(overlap.overlapped_ns, overlap.total_ns))};
          });
  }

  void samples(const HotFunctions& hot) {
    table("Hot functions, CPU time per rank", "llrrrrr",
          {"function", "called from", "with callees", "own", "min", "max", "on rank"},
          hot.functions, [&](const HotFunctions::Function& function) {
            Page::Row row{without_parameters(function.name), without_parameters(function.caller),
                          duration(function.total_ns)};
            add_spread(row, function.self);
            return row;
          });
    const auto place_row = [](const HotFunctions::Place& place) {
      Page::Row row{place.where, duration(place.total_ns)};
      for (const auto& [name, self_ns] : place.functions) {
        row.insert(row.end(), {percent(ratio(self_ns, place.total_ns)),
                               shortened(without_parameters(name), kFunctionWidth)});
      }
      row.resize(2 + 2 * kFunctionsPerPlace);
      return row;
    };
    const Page::Row titles{"", "CPU time", "", "hottest", "", "next"};
    table("Hot functions by phase", "lrrlrl", titles, hot.by_phase, place_row);
    if (hot.by_rank.size() > 1)
      table("Hot functions by rank", "lrrlrl", titles, hot.by_rank, place_row);
  }

  void messages(const Traffic& traffic) {
    Rows rows;
    for (const Traffic::SizeClass& sizes : traffic.sizes) {
      rows.push_back({size(sizes.up_to_bytes), unless_zero(sizes.messages, grouped),
                      unless_zero(sizes.collectives, grouped)});
    }
    section("Message sizes", "rrr", {"up to", "point-to-point", "collective calls"}, rows);
    std::string heading =
        fmt::format("Traffic: {}, {}", counted(traffic.count, "message"), size(traffic.bytes));
    if (report_.nodes > 1) {
      heading +=
          ", " + percent(ratio(traffic.between_nodes_bytes, traffic.bytes)) + " between nodes";
    }
    table(heading, "rrrr", {"from", "to", "messages", "bytes"}, traffic.pairs,
          [](const Traffic::Pair& pair) -> Page::Row {
            return {std::to_string(pair.source), std::to_string(pair.dest), grouped(pair.messages),
                    size(pair.bytes)};
          });
  }

  // Of many ranks, those at both ends are the ones to look at.
  void ranks() {
    const std::vector<RankSummary>& all = report_.ranks;
    std::vector<std::size_t> order = largest_by(
        all, [&](const RankSummary& rank) { return all.size() > top_ ? rank.work_ns() + 1 : 1; },
        all.size());
    std::string heading = "Ranks";
    if (order.size() > top_) {
      order.erase(order.begin() + (top_ + 1) / 2, order.end() - top_ / 2);
      heading = fmt::format("Ranks with the most and the least work ({} of {})", order.size(),
                            grouped(std::ssize(all)));
    }
    Rows rows;
    for (const std::size_t index : order) {
      const RankSummary& rank = all[index];
      const std::string end = rank.signal > 0      ? fmt::format("signal {}", rank.signal)
                              : rank.exit_code > 0 ? fmt::format("status {}", rank.exit_code)
                                                   : "";
      rows.push_back({std::to_string(index), rank.host, rank.cpuset, rank.numa_set, rank.gpu,
                      rank.bound_by, duration(rank.work_ns()),
                      report_.cpu_efficiency ? percent(ratio(rank.mpi_ns, rank.time_ns)) : "",
                      unless_zero(rank.waited_ns, duration), unless_zero(rank.caused_ns, duration),
                      end});
    }
    section(heading, "rlllllrrrrl",
            {"rank", "node", "CPUs", "NUMA", "GPU", "bound by", "work", "MPI", "waited", "caused",
             "ended"},
            rows);
  }

  void metrics() {
    Rows rows;
    for (const MetricSummary& metric : report_.metrics) {
      if (metric.max == 0 || rows.size() >= 3 * top_) continue;
      const std::string unit =
          metric.name.ends_with(metric.unit) && metric.unit != "bytes" ? "" : metric.unit;
      rows.push_back({metric.name + " " + metric.domain, measure(metric.mean, unit),
                      measure(metric.max, unit)});
    }
    section("Metrics (per rank, CPU, GPU or node; a counter shows its total)", "lrr",
            {"metric", "mean", "max"}, rows);
  }

  // Thousands of ranks may each have the same kind of note, so only the first few are spelled out.
  void notes(std::string_view heading, bool placement) {
    const std::size_t most_per_code = std::max<std::size_t>(top_ / 4, 1);
    std::map<std::string, std::size_t> seen;
    std::size_t shown = 0;
    std::int64_t left_out = 0;
    for (const Note& note : report_.notes) {
      if ((note.about_placement() && note.severity != "info") != placement) continue;
      if (seen.empty()) page_.heading(heading);
      if (++seen[note.code] > most_per_code || ++shown > 2 * top_) {
        ++left_out;
        continue;
      }
      std::string where = note.rank >= 0 ? fmt::format(", rank {}", note.rank) : "";
      if (note.rank < 0 && !note.host.empty() && report_.nodes > 1) where = ", " + note.host;
      page_.paragraph(fmt::format("{}: {} [{}{}]", note.severity, shortened(note.text, kNoteWidth),
                                  note.code, where),
                      "  - ");
    }
    if (left_out > 0) page_.paragraph(grouped(left_out) + " more: --json has them all.", "  ");
  }

  const Report& report_;
  std::size_t top_;
  Page page_;
};

}  // namespace

std::string to_text(const Report& report, std::size_t top) {
  return TextReport(report, top).print();
}

}  // namespace rankscope::analysis
