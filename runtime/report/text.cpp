#include <fmt/format.h>

#include <cmath>
#include <map>

#include "runtime/analysis/critical_path.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/os/format.hpp"
#include "runtime/report/report.hpp"
#include "runtime/report/tables.hpp"

namespace rankscope::report {
namespace {

using namespace analysis;

constexpr std::size_t kCommandWidth = 180, kNoteWidth = 600;

std::string measure(double value, const std::string& unit) {
  const bool whole_number = std::abs(value) < 9e18;
  if (whole_number && (unit == "bytes" || unit == "B"))
    return os::format_bytes(std::llround(value));
  if (unit == "percent") return os::format_percent(value / 100);
  if (whole_number && unit == "ns") return os::format_duration(std::llround(value));
  const std::string number = whole_number && std::abs(value) >= 100
                                 ? os::format_count(std::llround(value))
                                 : fmt::format("{:.3g}", value);
  return unit.empty() || unit == "count" ? number : number + " " + unit;
}

class TextReport : Tables {
 public:
  using Tables::Tables;

  void print(std::size_t most_ranks) {
    InsideTables inside(report_, top_, layout_);
    header();
    what_if();
    layout_.begin_topic("findings");
    findings();
    layout_.begin_topic("ending");
    report_.stacks.empty() ? ending() : inside.stacks();
    layout_.begin_topic("steps");
    inside.training();
    layout_.begin_topic("path");
    critical_path();
    layout_.begin_topic("time");
    worlds();
    efficiency();
    WaitTables(report_, top_, layout_).print();
    phases();
    inside.lines();
    names();
    inside.sites();
    layout_.begin_topic("threads");
    inside.regions();
    layout_.begin_topic("files");
    inside.files();
    layout_.begin_topic("gpus");
    if (report_.gpu) gpus(*report_.gpu);
    layout_.begin_topic("calls");
    inside.functions();
    layout_.begin_topic("communication");
    messages(report_.messages);
    layout_.begin_topic("ranks");
    ranks(most_ranks);
    layout_.begin_topic("notes");
    notes("Placement warnings", true);
    layout_.begin_topic("metrics");
    metrics();
    layout_.begin_topic("notes");
    notes("Notes", false);
  }

  void print_status() {
    header();
    findings();
    InsideTables(report_, top_, layout_).stacks();
  }

 private:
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
    if (run.status != Status("complete")) {
      std::string text = "PARTIAL PROFILE: events, a rank or a node are missing";
      if (report_.lost_events > 0)
        text += " (" + os::counted(report_.lost_events, "event") + " lost)";
      layout_.paragraph(text + ". The figures cover what was kept; the notes at the end say more.");
      layout_.blank_line();
    }
    std::string job = run.job_id.empty() ? "" : ", job " + run.job_id;
    if (!run.job_id.empty() && !run.step_id.empty()) job += "." + run.step_id;
    layout_.paragraph(fmt::format(
        "{}{}: {} on {}, {}, {}, outcome {}",
        run.name.empty() ? report_.file : os::shortened(run.name, 60), job,
        os::counted(std::ssize(report_.ranks), "rank"), os::counted(report_.nodes, "node"),
        os::format_duration(run.wall_ns), os::counted(report_.events, "event"), run.outcome));
    if (!run.command.empty()) layout_.paragraph(os::shortened(run.command, kCommandWidth), "  $ ");
    layout_.begin_topic("scope");
    if (report_.events == 0 && !report_.names.empty()) {
      layout_.paragraph(
          "The file has only totals, so waits, phases and GPU figures are missing: no window kept "
          "an event, or it was saved with --no-timeline.",
          "  ");
    } else if (report_.events > 0 && !timeline_is_whole()) {
      layout_.paragraph(fmt::format("{} and GPU figures cover the timeline: {} of {}. "
                                    "The other totals cover the whole run.",
                                    report_.whole_run_waits ? "Phases" : "Waits, phases",
                                    os::format_duration(report_.recorded_ns),
                                    os::counted(report_.traced_ranks, "rank")),
                        "  ");
    }
  }

  void findings() {
    layout_.heading("Findings");
    if (report_.findings.empty()) {
      const bool measured =
          report_.cpu_efficiency || report_.gpu_efficiency || report_.openmp || report_.training;
      layout_.paragraph(measured ? "No significant loss to waiting, imbalance or communication."
                                 : "None: the run has no MPI or GPU activity to judge.",
                        "  ");
    }
    int number = 0;
    for (const Finding& finding : report_.findings) {
      layout_.paragraph(finding.text, fmt::format("  {}. ", ++number));
      for (const std::string& sentence : finding.evidence) layout_.paragraph(sentence, "     - ");
    }
  }

  void ending() {
    if (!report_.ending) return;
    table("Where ranks were at the end", "lllrrll",
          {"ranks", "in", "at", "since", "for", "waiting for", "on"}, report_.ending->blocked,
          [](const Ending::Blocked& group) -> Layout::Row {
            return {os::format_list(group.ranks),
                    cell::name(group.name),
                    line_text(group.site),
                    group.blocked_ns > 0 ? cell::duration(group.since_ns) : Cell(),
                    cell::unless_zero(cell::duration(group.blocked_ns)),
                    os::format_list(group.waits_for),
                    group.detail};
          });
  }

  void what_if() {
    if (!report_.what_if) return;
    layout_.heading("What if");
    layout_.paragraph(report_.what_if->text, "  ");
  }

  void critical_path() {
    std::vector<PathTime> notable = report_.critical_path;
    std::erase_if(notable, [&](const PathTime& row) {
      return row.time_ns < report_.critical_path[0].time_ns / 100;
    });
    if (notable.empty() || !report_.replay) return;
    table("Critical path: what the run's length is made of", "rllrr",
          {"rank", "phase", "in", "time", "run"}, notable, [](const PathTime& row) -> Layout::Row {
            return {cell::rank(row.rank), cell::name(row.phase),
                    cell::linked(path_label(row), row.name.empty() ? "function" : "name",
                                 os::without_parameters(row.function)),
                    cell::duration(row.time_ns), cell::percent(row.share)};
          });
    const Replayed& replay = *report_.replay;
    layout_.paragraph(
        fmt::format("Replayed unchanged, the run takes {} ({} off). {}",
                    os::format_duration(replay.length_ns),
                    os::format_percent(ratio(std::abs(replay.error_ns), report_.run.wall_ns)),
                    os::joined(replay.unseen, " ")),
        "  ");
  }

  void worlds() {
    int number = 0;
    table("MPI worlds, each judged on its own", "rlrrrrr",
          {"world", "command", "ranks", "from", "for", "parallel", "load balance"}, report_.worlds,
          [&](const World& world) -> Layout::Row {
            const std::optional<Efficiency>& cpu = world.efficiency;
            return {cell::ordinal(number++),
                    world.command,
                    cell::count(world.ranks),
                    cell::duration(world.start_ns),
                    cell::duration(world.end_ns - world.start_ns),
                    cpu ? cell::factor(cpu->parallel) : "",
                    cpu ? cell::factor(cpu->load_balance) : ""};
          });
  }

  void efficiency() {
    Lines rows;
    using cell::factor;
    const auto add = [&](const char* what, const std::optional<Efficiency>& value) {
      if (!value) return;
      rows.push_back({what, factor(value->parallel), factor(value->load_balance),
                      factor(value->communication), "",
                      value->orchestration ? factor(*value->orchestration) : "",
                      cell::duration(value->time_ns)});
    };
    add("CPU", report_.cpu_efficiency);
    if (report_.openmp) {
      const OpenMpUse::Efficiency& threads = report_.openmp->efficiency;
      rows.push_back({"OpenMP", factor(threads.parallel), factor(threads.load_balance),
                      factor(threads.synchronisation), factor(threads.serial), "", ""});
      if (report_.cpu_efficiency)
        rows.push_back({"Hybrid", factor(threads.hybrid), "", "", "", "", ""});
    }
    add("GPU", report_.gpu_efficiency);
    section("Efficiency (above 0.80 is acceptable)", "lrrrrrr",
            {"", "parallel", "load balance", "communication", "serial", "orchestration", "over"},
            rows);
  }

  void phases() {
    const std::int64_t whole_ns = windowed() ? report_.recorded_ns : report_.run.wall_ns;
    table("Phases, per rank", "lrrrrrrrr",
          {"phase", "calls", "total", "run", "in " + report_.library, "own work", "min", "max",
           "on rank"},
          report_.phases, [&](const PhaseTime& phase) {
            Layout::Row row{cell::name(phase.path),
                            per_rank(phase.calls, cell::count, report_.traced_ranks),
                            cell::duration(phase.total.mean_ns),
                            cell::percent(ratio(phase.total.mean_ns, whole_ns)),
                            cell::unless_zero(cell::duration(phase.mpi_ns))};
            add_spread(row, phase.work);
            return row;
          });
  }

  void names() {
    // Categories of a later release follow the known ones.
    std::vector<CategoryInfo> categories(std::begin(kCategories), std::end(kCategories));
    std::map<std::string_view, std::vector<const NameTime*>> by_category;
    for (const NameTime& name : report_.names) {
      if (categories.size() < 2 * std::size(kCategories) && !Category::parse(name.category) &&
          !by_category.contains(name.category)) {
        categories.push_back(describe_category(name.category));
      }
      by_category[name.category].push_back(&name);
    }
    for (const CategoryInfo& category : categories) {
      const std::vector<const NameTime*>& names = by_category[category.key];
      const bool phases_say_it_all = timeline_is_whole() && names.size() <= report_.phases.size();
      if (category.activity == Activity::kRange && phases_say_it_all) continue;
      if (category.is_incidental && !names.empty() &&
          names[0]->total.max_ns < report_.run.wall_ns / 100)
        continue;
      table(std::string(category.title) + ", per rank", "lrrrrrrr",
            {"name", "calls", "bytes", "run", "mean", "min", "max", "on rank"}, names,
            [&](const NameTime* name) {
              const std::string text = name->category == Category("kernel")
                                           ? os::without_parameters(name->text)
                                           : name->text;
              Layout::Row row{cell::linked(name->domain.empty() ? text : text + "@" + name->domain,
                                           "name", text),
                              per_rank(name->calls, cell::count, report_.ranks_with_data()),
                              per_rank(name->bytes, cell::bytes, report_.ranks_with_data()),
                              cell::percent(ratio(name->total.mean_ns, report_.run.wall_ns))};
              add_spread(row, name->total);
              return row;
            });
    }
  }

  void gpus(const GpuUse& gpu) {
    const std::int64_t time_ns = report_.gpu_efficiency->time_ns;
    std::vector<GpuUse::Device> devices = gpu.devices;
    keep_largest(
        devices, [](const GpuUse::Device& device) { return device.idle_ns + 1; }, devices.size());
    table("GPUs, most idle first", "llrrrr",
          {"GPU", "ranks", "computing", "moving data", "idle", "unknown"}, devices,
          [&](const GpuUse::Device& device) -> Layout::Row {
            return {device.label,
                    os::format_list(device.ranks),
                    cell::percent(ratio(device.compute_ns, time_ns)),
                    cell::percent(ratio(device.active_ns - device.compute_ns, time_ns)),
                    cell::percent(ratio(device.idle_ns, time_ns)),
                    cell::unless_zero(cell::percent(ratio(device.unknown_ns, time_ns)))};
          });
    table("GPU idle time, by what the host was doing", "lrr", {"host", "in all", "GPU time"},
          gpu.idle, [&](const GpuUse::Idle& idle) -> Layout::Row {
            const std::string doing = idle.host == "before"  ? "(before the GPU's first work)"
                                      : idle.host == "after" ? "(after its last work)"
                                      : idle.host == "other" ? "own code"
                                      : idle.host == "phase" ? "own code, in " + idle.name
                                                             : idle.name;
            return {cell::linked(doing, "name", idle.name), cell::duration(idle.idle_ns),
                    cell::percent(ratio(idle.idle_ns, 1.0 * time_ns * std::ssize(gpu.devices)))};
          });
    table("Overlap with GPU computing", "lrr", {"", "in all", "overlapped"}, gpu.overlap,
          [](const GpuUse::Overlap& overlap) -> Layout::Row {
            return {overlap.what, cell::duration(overlap.total_ns),
                    cell::percent(ratio(overlap.overlapped_ns, overlap.total_ns))};
          });
    collectives(gpu);
  }

  void collectives(const GpuUse& gpu) {
    constexpr std::size_t kMostLateRanks = 3;
    if (!gpu.late.empty()) layout_.heading("Collectives on GPUs");
    for (std::size_t index = 0; index < std::min({gpu.late.size(), top_, kMostLateRanks});
         ++index) {
      const GpuUse::Late& late = gpu.late[index];
      if (late.caused_ns < gpu.late[0].caused_ns / 100) break;
      layout_.paragraph(
          fmt::format("Rank {} is last in {} of {}, and the others wait {} for it.", late.rank,
                      os::format_count(late.last), os::counted(late.rounds, "round"),
                      os::format_duration(late.caused_ns)),
          "  ");
    }
    table("NCCL bandwidth in GB/s, once all ranks have arrived", "lrlrrrrr",
          {"call", "comm", "ranks", "size", "times", "each", "algorithm", "bus"}, gpu.bandwidth,
          [](const GpuUse::Bandwidth& row) -> Layout::Row {
            const auto speed = [&](double bytes_per_s) {
              return cell::number(
                  bytes_per_s,
                  fmt::format("{}{:.3g}", row.is_lower_bound ? ">" : "", bytes_per_s / 1e9));
            };
            const bool is_transfer = classify_nccl(row.name)->kind == NcclRoleInfo::kTransfer;
            return {cell::name(row.name),
                    cell::ordinal(row.comm),
                    is_transfer ? fmt::format("{} to {}", row.ranks[0], row.ranks[1])
                                : os::format_list(row.ranks),
                    cell::bytes(row.bytes),
                    cell::count(row.count),
                    cell::duration(row.time_ns / row.count),
                    speed(row.algorithm_bytes_per_s),
                    speed(row.bus_bytes_per_s)};
          });
  }

  void messages(const Traffic& traffic) {
    Lines rows;
    for (const Traffic::SizeClass& sizes : traffic.sizes) {
      rows.push_back({cell::bytes(sizes.up_to_bytes),
                      cell::unless_zero(cell::count(sizes.messages)),
                      cell::unless_zero(cell::count(sizes.collectives))});
    }
    section("Message sizes", "rrr", {"up to", "point-to-point", "collective calls"}, rows);
    std::string heading = fmt::format("Traffic: {}, {}", os::counted(traffic.count, "message"),
                                      os::format_bytes(traffic.bytes));
    if (report_.nodes > 1) {
      heading += ", " + os::format_percent(ratio(traffic.between_nodes_bytes, traffic.bytes)) +
                 " between nodes";
    }
    table(heading, "rrrr", {"from", "to", "messages", "bytes"}, traffic.pairs,
          [](const TrafficRow& pair) -> Layout::Row {
            return {cell::rank(pair.source), cell::rank(pair.dest), cell::count(pair.messages),
                    cell::bytes(pair.bytes)};
          });
  }

  // Of many ranks, those at both ends are the ones to look at.
  void ranks(std::size_t most) {
    const std::vector<RankSummary>& all = report_.ranks;
    std::vector<std::size_t> order = largest_by(
        all, [&](const RankSummary& rank) { return all.size() > most ? rank.work_ns() + 1 : 1; },
        all.size());
    std::erase_if(order, [&](std::size_t rank) { return all[rank].node < 0 && all.size() > most; });
    std::string heading = "Ranks";
    if (order.size() > most) {
      order.erase(order.begin() + (most + 1) / 2, order.end() - most / 2);
      heading = fmt::format("Ranks with the most and the least work ({} of {})", order.size(),
                            os::format_count(std::ssize(all)));
    }
    Lines rows;
    for (const std::size_t index : order) {
      const RankSummary& rank = all[index];
      const std::string end = rank.signal > 0      ? fmt::format("signal {}", rank.signal)
                              : rank.exit_code > 0 ? fmt::format("status {}", rank.exit_code)
                                                   : "";
      rows.push_back({cell::rank(static_cast<std::int32_t>(index)), rank.host, rank.cpuset,
                      rank.numa_set, rank.gpu, rank.bound_by, cell::duration(rank.work_ns()),
                      report_.cpu_efficiency || rank.mpi_ns > 0
                          ? cell::percent(ratio(rank.mpi_ns, rank.time_ns))
                          : "",
                      cell::unless_zero(cell::duration(rank.waited_ns)),
                      cell::unless_zero(cell::duration(rank.caused_ns)),
                      cell::unless_zero(cell::count(rank.lost_events)), end});
    }
    section(heading, "rlllllrrrrrl",
            {"rank", "node", "CPUs", "NUMA", "GPU", "bound by", "work", report_.library, "waited",
             "caused", "lost events", "ended"},
            rows);
  }

  void metrics() {
    Lines rows;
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
      if (note.is_placement_warning() != placement) continue;
      if (seen.empty()) layout_.heading(heading);
      if (++seen[note.code] > most_per_code || ++shown > 2 * top_) {
        ++left_out;
        continue;
      }
      std::string where = note.rank >= 0 ? fmt::format(", rank {}", note.rank) : "";
      if (note.rank < 0 && !note.host.empty() && report_.nodes > 1) where = ", " + note.host;
      layout_.paragraph(fmt::format("{}: {} [{}{}]", note.severity,
                                    os::shortened(note.text, kNoteWidth), note.code, where),
                        "  - ");
    }
    if (left_out > 0)
      layout_.paragraph(os::format_count(left_out) + " more: --json has them all.", "  ");
  }
};

}  // namespace

std::string to_status_text(const Report& report, std::size_t top) {
  Layout layout;
  TextReport(report, top, layout).print_status();
  return layout.text();
}

std::string to_stall_text(const Report& report) {
  constexpr std::size_t kMostStacks = 4;
  std::string text;
  for (const Finding& finding : report.findings) {
    if (&finding == report.findings.data() || finding.kind == "no-data")
      text += os::printable(finding.text) + "\n";
  }
  Layout layout;
  InsideTables(report, kMostStacks, layout).stacks();
  return text + layout.text();
}

Layout lay_out(const Report& report, std::size_t top, std::size_t most_ranks) {
  Layout layout;
  TextReport(report, top, layout).print(most_ranks);
  return layout;
}

std::string to_text(const Report& report, std::size_t top) {
  return lay_out(report, top, top).text();
}

}  // namespace rankscope::report
