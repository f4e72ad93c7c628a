// The keys are public: share/docs/reports.md lists them.
#include <map>

#include "runtime/analysis/report.hpp"
#include "runtime/report/json.hpp"
#include "runtime/report/report.hpp"

namespace rankscope {

RANKSCOPE_TO_JSON(TrafficRow, source, dest, messages, bytes)

namespace model {
RANKSCOPE_TO_JSON(Interval, start_ns, end_ns)
}

namespace analysis {

RANKSCOPE_TO_JSON(Spread, mean_ns, min_ns, max_ns, max_rank)
RANKSCOPE_TO_JSON(Finding, kind, text, evidence, cost_ns, share, ranks, name, phase, function,
                  saving_ns, saving_is_bound, pattern, world, file, line, state, example,
                  saving_is_estimate)
RANKSCOPE_TO_JSON(PathTime, rank, phase, name, category, function, time_ns, share)
RANKSCOPE_TO_JSON(Replayed, length_ns, error_ns, servers, unseen)
RANKSCOPE_TO_JSON(WhatIf, changes, saving_ns, length_ns, text)
RANKSCOPE_TO_JSON(World, command, ranks, start_ns, end_ns)
RANKSCOPE_TO_JSON(Efficiency, parallel, load_balance, communication, time_ns)
RANKSCOPE_TO_JSON(NameTime, category, domain, text, calls, bytes, total, self)
RANKSCOPE_TO_JSON(PhaseTime, path, calls, total, work, mpi_ns)
RANKSCOPE_TO_JSON(WholeRunWaits::Cause, kind, rank, name, calls, total_ns, max_ns, max_start_ns)
RANKSCOPE_TO_JSON(WaitTime, kind, rank, name, phase, count, rounds, direct_ns, indirect_ns, site)
RANKSCOPE_TO_JSON(GpuUse::Device, label, ranks, compute_ns, active_ns, idle_ns, unknown_ns)
RANKSCOPE_TO_JSON(GpuUse::Late, rank, last, rounds, caused_ns)
RANKSCOPE_TO_JSON(GpuUse::Bandwidth, comm, name, ranks, nodes, bytes, count, time_ns,
                  algorithm_bytes_per_s, bus_bytes_per_s, is_lower_bound)
RANKSCOPE_TO_JSON(GpuUse::Idle, host, name, idle_ns)
RANKSCOPE_TO_JSON(GpuUse::Overlap, what, total_ns, overlapped_ns)
RANKSCOPE_TO_JSON(Traffic::SizeClass, up_to_bytes, messages, collectives)
RANKSCOPE_TO_JSON(HotFunctions::Function, name, caller, self, total_ns)
RANKSCOPE_TO_JSON(HotFunctions::Time, name, self_ns)
RANKSCOPE_TO_JSON(HotFunctions::Place, where, total_ns, functions)
RANKSCOPE_TO_JSON(MetricSummary, name, domain, unit, kind, series, mean, max)
RANKSCOPE_TO_JSON(RankSummary, host, cpuset, numa_set, bound_by, gpu, time_ns, mpi_ns, waited_ns,
                  caused_ns, cpu_wait_ns, exit_code, signal, lost_events)
RANKSCOPE_TO_JSON(Spot, function, file, line)
RANKSCOPE_TO_JSON(Ending::Blocked, ranks, name, detail, waits_for, blocked_ns, site, since_ns)
RANKSCOPE_TO_JSON(ThreadTime, function, file, line, state, call, on, time)
RANKSCOPE_TO_JSON(Stack, ranks, function, file, line, frames, state, call, call_ns, on, phase, step,
                  share)
RANKSCOPE_TO_JSON(StateTime, state, time_ns)
RANKSCOPE_TO_JSON(SiteTime, call, function, file, line, calls, time)
RANKSCOPE_TO_JSON(IoUse::File, path, ranks, opens, calls, read_bytes, written_bytes, time)
RANKSCOPE_TO_JSON(IoUse::Rank, time_ns, read_bytes, written_bytes)
RANKSCOPE_TO_JSON(OpenMpUse::Efficiency, parallel, serial, load_balance, synchronisation, hybrid)
RANKSCOPE_TO_JSON(OpenMpUse::Region, function, file, line, calls, threads, time, waiting,
                  work_by_thread_ns)
RANKSCOPE_TO_JSON(Training::Part, part, mean_ns, share, kernels_ns)
RANKSCOPE_TO_JSON(Training::Slow, step, time_ns, rank, part, function, file, line, state, call)
RANKSCOPE_TO_JSON(Training::Point, first_step, median_ns, max_ns)
RANKSCOPE_TO_JSON(Training, steps, restarts, warm_up_steps, warm_up_ns, median_ns, p90_ns, p99_ns,
                  max_ns, parts, slowest, curve)
RANKSCOPE_TO_JSON(Note, severity, code, text, rank, host)

}  // namespace analysis
}  // namespace rankscope

namespace rankscope::report {
namespace {

using namespace analysis;

constexpr int kReportVersion = 1;

Json json_of(const std::optional<Efficiency>& efficiency) {
  if (!efficiency) return nullptr;
  Json value = *efficiency;
  if (efficiency->orchestration) value["orchestration"] = *efficiency->orchestration;
  return value;
}

template <typename Item>
Json head(const std::vector<Item>& items, std::size_t count) {
  return std::vector(items.begin(), items.begin() + std::min(count, items.size()));
}

Json run_of(const Report& report) {
  const RunInfo& run = report.run;
  return {{"file", report.file},
          {"name", run.name},
          {"command", run.command},
          {"job_id", run.job_id},
          {"step_id", run.step_id},
          {"status", run.status},
          {"outcome", run.outcome},
          {"epoch_unix_ns", run.epoch_unix_ns},
          {"wall_ns", run.wall_ns},
          {"recorded_ns", report.recorded_ns},
          {"ranks", report.ranks.size()},
          {"traced_ranks", report.traced_ranks},
          {"nodes", report.nodes},
          {"events", report.events},
          {"lost_events", report.lost_events},
          {"options", object_from(run.options)},
          {"tags", object_from(run.tags)},
          {"versions", object_from(run.versions)},
          {"hardware", object_from(run.hardware)}};
}

Json names_of(const Report& report, std::size_t top) {
  Json list = Json::array();
  std::map<std::string_view, std::size_t> listed;
  for (const NameTime& name : report.names) {
    if (++listed[name.category] <= top) list.push_back(name);
  }
  return list;
}

Json ranks_of(const Report& report) {
  Json list = Json::array();
  for (const RankSummary& rank : report.ranks) {
    list.push_back(Json{{"rank", list.size()}});
    list.back().update(rank);
  }
  return list;
}

Json worlds_of(const Report& report) {
  Json list = Json::array();
  for (const World& world : report.worlds) {
    list.push_back(world);
    list.back()["efficiency"] = json_of(world.efficiency);
  }
  return list;
}

}  // namespace

std::string to_json(const Report& report, std::size_t top) { return dump(json_of(report, top)); }

Json json_of(const Report& report, std::size_t top) {
  const Traffic& traffic = report.messages;
  Json value{{"report_version", kReportVersion},
             {"run", run_of(report)},
             {"findings", report.findings},
             {"what_if", report.what_if ? Json(*report.what_if) : Json()},
             {"critical_path", head(report.critical_path, top)},
             {"replay", report.replay ? Json(*report.replay) : Json()},
             {"worlds", worlds_of(report)},
             {"efficiency",
              {{"cpu", json_of(report.cpu_efficiency)},
               {"gpu", json_of(report.gpu_efficiency)},
               {"openmp", report.openmp ? Json(report.openmp->efficiency) : Json()}}},
             {"names", names_of(report, top)},
             {"phases", head(report.phases, top)},
             {"waits", head(report.waits, top)},
             {"whole_run_waits", nullptr},
             {"gpu", nullptr},
             {"messages",
              {{"count", traffic.count},
               {"bytes", traffic.bytes},
               {"between_nodes_bytes", traffic.between_nodes_bytes},
               {"sizes", traffic.sizes},
               {"pairs", head(traffic.pairs, top)}}},
             {"samples", nullptr},
             {"lines", head(report.lines, top)},
             {"states", report.states},
             {"sites", head(report.sites, top)},
             {"io", nullptr},
             {"openmp", nullptr},
             {"training", report.training ? Json(*report.training) : Json()},
             {"metrics", report.metrics},
             {"ranks", ranks_of(report)},
             {"ending", nullptr},
             {"stacks", head(report.stacks, top)},
             {"notes", report.notes}};
  if (const auto& waits = report.whole_run_waits) {
    value["whole_run_waits"] = {{"is_lower_bound", waits->is_lower_bound},
                                {"causes", head(waits->causes, top)},
                                {"waited_ns", waits->waited_ns},
                                {"caused_ns", waits->caused_ns}};
  }
  if (const auto& gpu = report.gpu) {
    value["gpu"] = {{"devices", gpu->devices},
                    {"idle", head(gpu->idle, top)},
                    {"overlap", gpu->overlap},
                    {"late", head(gpu->late, top)},
                    {"bandwidth", head(gpu->bandwidth, top)},
                    {"rounds_matched_by_time", gpu->rounds_matched_by_time}};
  }
  if (const auto& hot = report.samples) {
    value["samples"] = {{"total_ns", hot->total_ns},
                        {"functions", head(hot->functions, top)},
                        {"by_rank", head(hot->by_rank, top)},
                        {"by_phase", head(hot->by_phase, top)}};
  }
  if (const auto& io = report.io)
    value["io"] = {
        {"file_count", io->file_count}, {"files", head(io->files, top)}, {"ranks", io->ranks}};
  if (const auto& openmp = report.openmp)
    value["openmp"] = {{"threads", openmp->threads},
                       {"serial", openmp->serial},
                       {"regions", head(openmp->regions, top)}};
  if (const auto& ending = report.ending) {
    value["ending"] = {{"cycle", ending->cycle}, {"blocked", head(ending->blocked, top)}};
  }
  return value;
}

}  // namespace rankscope::report
