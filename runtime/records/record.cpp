// Records: what is taken from a report, and the JSON of records and of their comparison.
#include "runtime/records/record.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "runtime/analysis/ranking.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/records/compare.hpp"
#include "runtime/report/json.hpp"

namespace rankscope::records {

RANKSCOPE_TO_JSON(Record, name, number, profile, note, job, status, outcome, epoch_unix_ns, wall_ns,
                  tags, versions, setup, placement, efficiencies, findings)

namespace {

using namespace analysis;
using report::dump, report::Json, report::object_from;

constexpr int kRecordVersion = 1;
constexpr int kCompareVersion = 1;

// Every value under its innermost key. Those that share a key, as in a list, are joined.
void flatten(const Json& value, const std::string& prefix, const std::string& key,
             Record::Texts& texts) {
  if (value.is_structured()) {
    for (const auto& [inner_key, inner] : value.items()) {
      flatten(inner, prefix, value.is_object() ? inner_key : key, texts);
    }
    return;
  }
  std::string& text = texts[prefix + key];
  text +=
      (text.empty() ? "" : ", ") + (value.is_string() ? value.get<std::string>() : value.dump());
}

Record::Texts texts_of(const std::string& json, const std::string& prefix = "") {
  Record::Texts texts;
  flatten(object_from(json), prefix, "", texts);
  return texts;
}

std::int64_t members_of(std::string_view linux_list) {
  std::int64_t count = 0;
  for (const std::string_view run : os::split(linux_list, ',')) {
    const auto first = os::to_integer<int>(run.substr(0, run.find('-')));
    count +=
        1L + os::to_integer<int>(run.substr(run.find('-') + 1)).value_or(0) - first.value_or(0);
  }
  return count;
}

// The shape of the binding. Which CPUs a job is given changes from run to run, and matters less.
std::string binding_of(const Report& report) {
  std::set<std::string> kinds;
  for (const RankSummary& rank : report.ranks) {
    kinds.insert(fmt::format("{} on {}{}", os::counted(members_of(rank.cpuset), "CPU"),
                             os::counted(members_of(rank.numa_set), "NUMA node"),
                             rank.bound_by.empty() ? "" : " by " + rank.bound_by));
  }
  return os::joined({kinds.begin(), kinds.end()}, "; ");
}

Record::Texts placement_of(const Report& report) {
  constexpr std::size_t kMostRanks = 64;
  std::vector<std::string> hosts;
  Record::Texts texts;
  for (std::size_t rank = 0; rank < report.ranks.size(); ++rank) {
    const RankSummary& its = report.ranks[rank];
    hosts.push_back(its.host);
    if (rank < kMostRanks) texts[fmt::format("rank {}'s CPUs", rank)] = its.cpuset;
  }
  make_set(hosts);
  texts["hosts"] = os::joined(hosts, " ");
  std::vector<std::string> warnings;
  for (const Note& note : report.notes) {
    if (note.is_placement_warning()) warnings.push_back(note.code);
  }
  make_set(warnings);
  texts["placement warnings"] = os::joined(warnings, " ");
  return texts;
}

// Equal ranks share the path by chance, so runs are compared by what is on it, whoever does it.
void add_critical_path(const Report& report, Record& record) {
  constexpr std::size_t kFewRanks = 4;
  constexpr double kMostOfIt = 0.9;
  std::map<Record::Key, std::vector<const PathTime*>> rows;
  for (const PathTime& row : report.critical_path)
    rows[{row.category, row.phase, row.name}].push_back(&row);
  for (const auto& [key, largest_first] : rows) {
    Record::OnPath& part = record.critical_path[key];
    for (const PathTime* row : largest_first) part.time_ns += row->time_ns;
    double left_ns = kMostOfIt * part.time_ns;
    for (auto row = largest_first.begin(); row != largest_first.end() && left_ns > 0; ++row) {
      part.ranks.push_back((*row)->rank);
      left_ns -= (*row)->time_ns;
    }
    make_set(part.ranks);
    if (part.ranks.size() > kFewRanks) part.ranks.clear();
  }
}

void add_efficiencies(Record& record, const std::string& device,
                      const std::optional<Efficiency>& efficiency) {
  if (!efficiency) return;
  record.efficiencies[device + " parallel"] = efficiency->parallel;
  record.efficiencies[device + " load balance"] = efficiency->load_balance;
  record.efficiencies[device + " communication"] = efficiency->communication;
  if (efficiency->orchestration) {
    record.efficiencies[device + " orchestration"] = *efficiency->orchestration;
  }
}

Json without_times(const Record& record) {
  Json value{{"record_version", kRecordVersion}};
  value.update(record);
  return value;
}

Json time_change(const Change& change, const double* threshold = nullptr) {
  const auto& [category, domain, text] = change.key;
  Json value{{"category", category},
             {"domain", domain},
             {"text", text},
             {"base_ns", std::llround(change.base)},
             {"base_min_ns", std::llround(change.base_min)},
             {"base_max_ns", std::llround(change.base_max)},
             {"new_ns", std::llround(change.now)},
             {"change", change.base > 0 ? Json(change.difference() / change.base) : Json()}};
  if (threshold != nullptr) value["regression"] = change.worse_by(*threshold);
  return value;
}

}  // namespace

std::string Record::label() const {
  return number > 0 ? fmt::format("{}@{}", name, number) : profile;
}

Record record_of(const Report& report) {
  const RunInfo& run = report.run;
  Record record{.name = run.name,
                .profile = report.file,
                .job = run.job_id.empty() || run.step_id.empty() ? run.job_id
                                                                 : run.job_id + "." + run.step_id,
                .status = run.status,
                .outcome = run.outcome,
                .epoch_unix_ns = run.epoch_unix_ns,
                .wall_ns = run.wall_ns,
                .tags = texts_of(run.tags),
                .versions = texts_of(run.versions),
                .setup = {{"command", run.command},
                          {"ranks", std::to_string(report.ranks.size())},
                          {"nodes", std::to_string(report.nodes)},
                          {"binding", binding_of(report)}}};
  record.setup.merge(texts_of(run.hardware, "hardware "));
  record.setup.merge(texts_of(run.options, "option "));
  for (const auto& [name, value] : report.environment) record.setup["variable " + name] = value;
  for (const char* key : {"option output", "option name", "option tag", "hardware nodes",
                          "variable CUDA_VISIBLE_DEVICES", "variable SLURM_NTASKS"}) {
    record.setup.erase(key);
  }
  record.placement = placement_of(report);
  add_critical_path(report, record);
  add_efficiencies(record, "CPU", report.cpu_efficiency);
  add_efficiencies(record, "GPU", report.gpu_efficiency);
  for (const Finding& finding : report.findings) record.findings.push_back(finding.text);
  for (const NameTime& name : report.names) {
    // The slowest rank sets the pace of work. Time in calls is mostly the others waiting for it,
    // and its mean keeps that echo below the cause.
    const bool is_work = name.activity == Activity::kRange || name.activity == Activity::kKernel;
    Record::Time& time = record.times[{name.category, name.domain, name.text}];
    time.self_ns += is_work ? name.self.max_ns : name.self.mean_ns;
    time.total_ns += is_work ? name.total.max_ns : name.total.mean_ns;
  }
  return record;
}

std::string to_json(const std::vector<Record>& records) {
  Json list = Json::array();
  for (const Record& record : records) list.push_back(without_times(record));
  return dump(list);
}

std::string to_json(const Record& record) {
  Json value = without_times(record);
  if (record.number == 0) value.erase("number");  // On disk, the folder's name is the number.
  Json& times = value["times"] = Json::array();
  for (const auto& [key, time] : record.times) {
    const auto& [category, domain, text] = key;
    times.push_back({{"category", category},
                     {"domain", domain},
                     {"text", text},
                     {"self_ns", time.self_ns},
                     {"total_ns", time.total_ns}});
  }
  Json& path = value["critical_path"] = Json::array();
  for (const auto& [key, part] : record.critical_path) {
    const auto& [category, phase, name] = key;
    path.push_back({{"category", category},
                    {"phase", phase},
                    {"name", name},
                    {"time_ns", part.time_ns},
                    {"ranks", part.ranks}});
  }
  return dump(value);
}

std::string to_json(const Comparison& comparison, std::size_t top) {
  Json value{{"compare_version", kCompareVersion},
             {"regression", comparison.regressed()},
             {"threshold", comparison.threshold},
             {"base", comparison.base_labels},
             {"new", comparison.new_label},
             {"warnings", comparison.warnings},
             {"wall", time_change(comparison.wall, &comparison.threshold)},
             {"causes", Json::array()},
             {"differences", Json::array()},
             {"gates", Json::array()},
             {"names", Json::array()},
             {"efficiencies", Json::array()}};
  for (std::size_t index = 0; index < std::min(top, comparison.causes.size()); ++index) {
    const Cause& cause = comparison.causes[index];
    const auto& [category, phase, name] = cause.key;
    value["causes"].push_back({{"phase", phase},
                               {"name", name},
                               {"category", category},
                               {"ranks", cause.ranks},
                               {"base_ns", std::llround(cause.base)},
                               {"new_ns", std::llround(cause.now)},
                               {"change_ns", std::llround(cause.difference())}});
  }
  for (const auto& [what, before, after] : comparison.differences)
    value["differences"].push_back({{"what", what}, {"base", before}, {"new", after}});
  for (const Change& gate : comparison.gates) {
    value["gates"].push_back(time_change(gate, &comparison.threshold));
  }
  for (std::size_t index = 0; index < std::min(top, comparison.names.size()); ++index) {
    value["names"].push_back(time_change(comparison.names[index]));
  }
  for (const Change& change : comparison.efficiencies) {
    value["efficiencies"].push_back({{"text", std::get<2>(change.key)},
                                     {"base", change.base},
                                     {"base_min", change.base_min},
                                     {"base_max", change.base_max},
                                     {"new", change.now}});
  }
  return dump(value);
}

Record record_from_json(const std::string& text) {
  try {
    const Json value = object_from(text);
    if (value.at("record_version").get<int>() > kRecordVersion) {
      throw std::runtime_error("it was saved by a newer rankscope");
    }
    Record record;
    const std::pair<const char*, std::string*> texts[] = {{"name", &record.name},
                                                          {"note", &record.note},
                                                          {"job", &record.job},
                                                          {"status", &record.status},
                                                          {"outcome", &record.outcome}};
    for (const auto& [key, field] : texts) value.at(key).get_to(*field);
    value.at("epoch_unix_ns").get_to(record.epoch_unix_ns);
    value.at("wall_ns").get_to(record.wall_ns);
    value.at("tags").get_to(record.tags);
    value.at("versions").get_to(record.versions);
    value.at("setup").get_to(record.setup);
    value.at("efficiencies").get_to(record.efficiencies);
    value.at("findings").get_to(record.findings);
    for (const Json& time : value.at("times")) {
      const auto part = [&](const char* key) { return time.at(key).get<std::string>(); };
      record.times[{part("category"), part("domain"), part("text")}] = {
          time.at("self_ns").get<std::int64_t>(), time.at("total_ns").get<std::int64_t>()};
    }
    record.placement = value.value("placement", Record::Texts());
    for (const Json& row : value.value("critical_path", Json::array())) {
      const auto part = [&](const char* key) { return row.at(key).get<std::string>(); };
      record.critical_path[{part("category"), part("phase"), part("name")}] = {
          row.at("time_ns").get<std::int64_t>(), row.at("ranks").get<Ranks>()};
    }
    return record;
  } catch (const Json::exception&) {
    throw std::runtime_error("it is damaged");
  }
}

}  // namespace rankscope::records
