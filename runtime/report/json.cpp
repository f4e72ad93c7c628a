// The keys are public: share/docs/reports.md lists them.
#include <map>

#include "runtime/analysis/report.hpp"
#include "runtime/report/json.hpp"
#include "runtime/report/report.hpp"

namespace rankscope::report {
namespace {

using namespace analysis;

constexpr int kReportVersion = 1;

Json json_of(const Spread& spread) {
  return {{"mean_ns", spread.mean_ns},
          {"min_ns", spread.min_ns},
          {"max_ns", spread.max_ns},
          {"max_rank", spread.max_rank}};
}

Json json_of(const Finding& finding) {
  return {{"kind", finding.kind},       {"text", finding.text},   {"evidence", finding.evidence},
          {"cost_ns", finding.cost_ns}, {"share", finding.share}, {"ranks", finding.ranks},
          {"name", finding.name},       {"phase", finding.phase}, {"function", finding.function}};
}

Json json_of(const std::optional<Efficiency>& efficiency) {
  if (!efficiency) return nullptr;
  Json value{{"parallel", efficiency->parallel},
             {"load_balance", efficiency->load_balance},
             {"communication", efficiency->communication},
             {"time_ns", efficiency->time_ns}};
  if (efficiency->orchestration) value["orchestration"] = *efficiency->orchestration;
  return value;
}

Json json_of(const PhaseTime& phase) {
  return {{"path", phase.path},
          {"calls", phase.calls},
          {"total", json_of(phase.total)},
          {"work", json_of(phase.work)},
          {"mpi_ns", phase.mpi_ns}};
}

Json json_of(const WaitTime& wait) {
  return {{"kind", wait.kind},           {"rank", wait.rank},
          {"name", wait.name},           {"phase", wait.phase},
          {"count", wait.count},         {"rounds", wait.rounds},
          {"direct_ns", wait.direct_ns}, {"indirect_ns", wait.indirect_ns}};
}

Json json_of(const GpuUse::Device& device) {
  return {{"label", device.label},
          {"ranks", device.ranks},
          {"compute_ns", device.compute_ns},
          {"active_ns", device.active_ns},
          {"idle_ns", device.idle_ns}};
}

Json json_of(const GpuUse::Idle& idle) {
  return {{"host", idle.host}, {"name", idle.name}, {"idle_ns", idle.idle_ns}};
}

Json json_of(const GpuUse::Overlap& overlap) {
  return {{"what", overlap.what},
          {"total_ns", overlap.total_ns},
          {"overlapped_ns", overlap.overlapped_ns}};
}

Json json_of(const Traffic::SizeClass& sizes) {
  return {{"up_to_bytes", sizes.up_to_bytes},
          {"messages", sizes.messages},
          {"collectives", sizes.collectives}};
}

Json json_of(const TrafficRow& pair) {
  return {{"source", pair.source},
          {"dest", pair.dest},
          {"messages", pair.messages},
          {"bytes", pair.bytes}};
}

Json json_of(const HotFunctions::Function& function) {
  return {{"name", function.name},
          {"caller", function.caller},
          {"self", json_of(function.self)},
          {"total_ns", function.total_ns}};
}

Json json_of(const HotFunctions::Place& place) {
  Json functions = Json::array();
  for (const auto& [name, self_ns] : place.functions) {
    functions.push_back({{"name", name}, {"self_ns", self_ns}});
  }
  return {{"where", place.where}, {"total_ns", place.total_ns}, {"functions", functions}};
}

Json json_of(const MetricSummary& metric) {
  return {{"name", metric.name}, {"domain", metric.domain}, {"unit", metric.unit},
          {"kind", metric.kind}, {"series", metric.series}, {"mean", metric.mean},
          {"max", metric.max}};
}

Json json_of(const Ending::Blocked& group) {
  return {{"ranks", group.ranks},
          {"name", group.name},
          {"detail", group.detail},
          {"waits_for", group.waits_for},
          {"blocked_ns", group.blocked_ns}};
}

Json json_of(const Note& note) {
  return {{"severity", note.severity},
          {"code", note.code},
          {"text", note.text},
          {"rank", note.rank},
          {"host", note.host}};
}

template <typename Item>
Json list_of(const std::vector<Item>& items, std::size_t most = SIZE_MAX) {
  Json list = Json::array();
  for (std::size_t index = 0; index < std::min(most, items.size()); ++index) {
    list.push_back(json_of(items[index]));
  }
  return list;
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
    if (++listed[name.category] > top) continue;
    list.push_back({{"category", name.category},
                    {"domain", name.domain},
                    {"text", name.text},
                    {"calls", name.calls},
                    {"bytes", name.bytes},
                    {"total", json_of(name.total)},
                    {"self", json_of(name.self)}});
  }
  return list;
}

Json ranks_of(const Report& report) {
  Json list = Json::array();
  for (const RankSummary& rank : report.ranks) {
    list.push_back({{"rank", list.size()},
                    {"host", rank.host},
                    {"cpuset", rank.cpuset},
                    {"numa_set", rank.numa_set},
                    {"bound_by", rank.bound_by},
                    {"gpu", rank.gpu},
                    {"time_ns", rank.time_ns},
                    {"mpi_ns", rank.mpi_ns},
                    {"waited_ns", rank.waited_ns},
                    {"caused_ns", rank.caused_ns},
                    {"cpu_wait_ns", rank.cpu_wait_ns},
                    {"exit_code", rank.exit_code},
                    {"signal", rank.signal},
                    {"lost_events", rank.lost_events}});
  }
  return list;
}

}  // namespace

std::string to_json(const Report& report, std::size_t top) { return dump(json_of(report, top)); }

Json json_of(const Report& report, std::size_t top) {
  const Traffic& traffic = report.messages;
  Json value{{"report_version", kReportVersion},
             {"run", run_of(report)},
             {"findings", list_of(report.findings)},
             {"efficiency",
              {{"cpu", json_of(report.cpu_efficiency)}, {"gpu", json_of(report.gpu_efficiency)}}},
             {"names", names_of(report, top)},
             {"phases", list_of(report.phases, top)},
             {"waits", list_of(report.waits, top)},
             {"gpu", nullptr},
             {"messages",
              {{"count", traffic.count},
               {"bytes", traffic.bytes},
               {"between_nodes_bytes", traffic.between_nodes_bytes},
               {"sizes", list_of(traffic.sizes)},
               {"pairs", list_of(traffic.pairs, top)}}},
             {"samples", nullptr},
             {"metrics", list_of(report.metrics)},
             {"ranks", ranks_of(report)},
             {"ending", nullptr},
             {"notes", list_of(report.notes)}};
  if (const auto& gpu = report.gpu) {
    value["gpu"] = {{"devices", list_of(gpu->devices)},
                    {"idle", list_of(gpu->idle, top)},
                    {"overlap", list_of(gpu->overlap)}};
  }
  if (const auto& hot = report.samples) {
    value["samples"] = {{"total_ns", hot->total_ns},
                        {"functions", list_of(hot->functions, top)},
                        {"by_rank", list_of(hot->by_rank, top)},
                        {"by_phase", list_of(hot->by_phase, top)}};
  }
  if (const auto& ending = report.ending) {
    value["ending"] = {{"cycle", ending->cycle}, {"blocked", list_of(ending->blocked, top)}};
  }
  return value;
}

}  // namespace rankscope::report
