#include "runtime/records/compare.hpp"

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "runtime/analysis/critical_path.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/report/layout.hpp"

namespace rankscope::records {
namespace {

using report::Layout;

constexpr std::size_t kValueWidth = 70;

std::string shown_name(const Record::Key& key) {
  const auto& [category, domain, text] = key;
  return domain.empty() ? text : text + "@" + domain;
}

void require_good_ending(const Record& record) {
  if (record.ended_well()) return;
  throw std::runtime_error(fmt::format("{} cannot be compared: {}", os::printable(record.label()),
                                       record.outcome != Outcome("ok")
                                           ? "its outcome is \"" + os::printable(record.outcome) +
                                                 "\", and a run that ends early looks fast"
                                           : "it is partial, so some of its time is missing"));
}

Change change_of(const std::vector<Record>& base, const Record& now, Record::Key key,
                 const std::function<double(const Record&)>& measure) {
  std::vector<double> values(base.size());
  std::transform(base.begin(), base.end(), values.begin(), measure);
  std::sort(values.begin(), values.end());
  const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  return {std::move(key), median, values.front(), values.back(), measure(now)};
}

template <typename Map>
typename Map::mapped_type value_or_zero(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? typename Map::mapped_type{} : found->second;
}

// The text in quotes, from a little before its first difference if it is long.
std::string where_it_differs(const std::string& text, const std::string& other) {
  const auto same =
      std::mismatch(text.begin(), text.end(), other.begin(), other.end()).first - text.begin();
  const std::size_t word = text.rfind(' ', std::max<std::ptrdiff_t>(same - 1, 0));
  const bool cut = word != std::string::npos && word > kValueWidth / 2;
  return fmt::format("\"{}\"", os::shortened(cut ? "..." + text.substr(word) : text, kValueWidth));
}

// A record of an earlier release may lack a whole kind of text, which is then not compared.
std::vector<Difference> differences(const std::vector<Record>& base, const Record& now,
                                    Record::Texts Record::*texts) {
  std::set<std::string> listed;
  std::vector<Difference> all;
  for (const Record& earlier : base) {
    if ((earlier.*texts).empty() || (now.*texts).empty()) continue;
    Record::Texts both = now.*texts;
    both.insert((earlier.*texts).begin(), (earlier.*texts).end());
    for (const auto& [key, unused] : both) {
      const std::string before = value_or_zero(earlier.*texts, key);
      const std::string after = value_or_zero(now.*texts, key);
      if (before != after && listed.insert(key).second) all.push_back({key, before, after});
    }
  }
  return all;
}

std::string was_and_now(const Difference& it) {
  return fmt::format("{}: was {}, now {}", it.what, where_it_differs(it.base, it.now),
                     where_it_differs(it.now, it.base));
}

// The critical path adds up to the run's length, so its changes add up to the change in that.
std::vector<Cause> causes_of(const std::vector<Record>& base, const Record& now) {
  const auto lacks_path = [](const Record& run) { return run.critical_path.empty(); };
  if (lacks_path(now) || std::ranges::any_of(base, lacks_path)) return {};
  std::map<Record::Key, Record::OnPath> parts = now.critical_path;
  for (const Record& run : base) parts.insert(run.critical_path.begin(), run.critical_path.end());
  std::vector<Cause> causes;
  for (const auto& [key, part] : parts) {
    const Change change = change_of(base, now, key, [&key = key](const Record& run) {
      return value_or_zero(run.critical_path, key).time_ns;
    });
    const Record& longer = change.difference() > 0 ? now : base.back();
    causes.push_back({change, value_or_zero(longer.critical_path, key).ranks});
  }
  causes.push_back({change_of(base, now, {"launcher", "", ""}, [](const Record& run) {
    double rest_ns = run.wall_ns;
    for (const auto& [key, part] : run.critical_path) rest_ns -= part.time_ns;
    return rest_ns;
  })});
  analysis::keep_largest(
      causes, [](const Cause& cause) { return std::llround(std::abs(cause.difference())); });
  return causes;
}

std::string time_text(double ns) { return os::format_duration(std::llround(ns)); }

std::string relative(const Change& change) {
  if (change.base <= 0) return change.now > 0 ? "new" : "";
  if (change.now <= 0) return "gone";
  return fmt::format("{:+.1f}%", 100 * change.difference() / change.base);
}

void explain(const Comparison& comparison, std::size_t top, Layout& layout) {
  std::vector<Layout::Row> rows;
  for (const Cause& cause : comparison.causes) {
    const double change_ns = cause.difference();
    if (rows.size() == top || std::abs(change_ns) < comparison.wall.base / 1000) break;
    const auto& [category, phase, name] = cause.key;
    rows.push_back({phase, analysis::path_label({.name = name, .category = category}),
                    os::format_list(cause.ranks), time_text(cause.base), time_text(cause.now),
                    (change_ns > 0 ? "+" : "") + time_text(change_ns)});
  }
  if (!rows.empty()) layout.heading("Why the length changed: differences in the critical path");
  layout.table("lllrrr", {"phase", "in", "ranks", "base", "new", "change"}, rows);

  std::size_t shown = 0;
  for (const Difference& difference : comparison.differences) {
    const std::string text = was_and_now(difference);
    const auto says_it = [&](const std::string& warning) { return warning.ends_with(text); };
    if (shown == top || std::ranges::any_of(comparison.warnings, says_it)) continue;
    if (shown++ == 0) layout.heading("What else differed");
    layout.paragraph(text, "  - ");
  }
}

}  // namespace

bool Comparison::regressed() const {
  const auto worse = [&](const Change& change) { return change.worse_by(threshold); };
  return worse(wall) || std::any_of(gates.begin(), gates.end(), worse);
}

Comparison compare(const std::vector<Record>& base, const Record& now, double threshold,
                   const std::vector<std::string>& chosen_names) {
  Comparison result{.new_label = now.label(), .threshold = threshold};
  std::set<Record::Key> keys;
  require_good_ending(now);
  for (const auto& [key, time] : now.times) keys.insert(key);
  for (const Record& record : base) {
    require_good_ending(record);
    result.base_labels.push_back(record.label());
    for (const auto& [key, time] : record.times) keys.insert(key);
  }
  result.differences = differences(base, now, &Record::setup);
  for (const Difference& difference : result.differences)
    result.warnings.push_back("the runs differ in " + was_and_now(difference));
  for (const auto texts : {&Record::versions, &Record::placement})
    std::ranges::move(differences(base, now, texts), std::back_inserter(result.differences));
  result.causes = causes_of(base, now);
  result.wall = change_of(base, now, {"", "", "wall time"}, &Record::wall_ns);
  for (const auto& entry : now.efficiencies) {
    const std::string& name = entry.first;
    const auto has_it = [&](const Record& record) { return record.efficiencies.contains(name); };
    if (!std::all_of(base.begin(), base.end(), has_it)) continue;
    result.efficiencies.push_back(change_of(
        base, now, {"", "", name}, [&](const Record& run) { return run.efficiencies.at(name); }));
  }
  const auto time_change = [&](const Record::Key& key, std::int64_t Record::Time::*which) {
    return change_of(base, now, key,
                     [&](const Record& run) { return value_or_zero(run.times, key).*which; });
  };
  for (const Record::Key& key : keys)
    result.names.push_back(time_change(key, &Record::Time::self_ns));
  analysis::keep_largest(result.names, [](const Change& change) {
    return std::llround(std::abs(change.difference()));
  });

  for (const std::string& chosen : chosen_names) {
    const std::size_t before = result.gates.size();
    for (const Record::Key& key : keys) {
      if (std::get<2>(key) != chosen && shown_name(key) != chosen) continue;
      const Change gate = time_change(key, &Record::Time::total_ns);
      if (gate.base > 0 && now.times.contains(key)) result.gates.push_back(gate);
    }
    if (result.gates.size() == before) {
      throw std::runtime_error(fmt::format(
          "--name {}: no call, kernel or phase of that name is in both runs{}", chosen,
          chosen.find('/') != std::string::npos ? "; give a phase by its own name, not its path"
                                                : ""));
    }
  }
  return result;
}

std::string to_text(const Comparison& comparison, std::size_t top) {
  const std::vector<std::string>& labels = comparison.base_labels;
  const bool several = labels.size() > 1;
  Layout layout;
  layout.paragraph(several ? fmt::format("the median of {} runs, {} to {}", labels.size(),
                                         labels.front(), labels.back())
                           : labels.front(),
                   "Base: ");
  layout.paragraph(comparison.new_label, "New:  ");
  for (const std::string& warning : comparison.warnings) layout.paragraph(warning, "Warning: ");

  const auto row = [&](const Change& change, std::string last) -> Layout::Row {
    const double difference = change.difference();
    return {shown_name(change.key),
            std::get<0>(change.key),
            time_text(change.base),
            several ? time_text(change.base_min) + " to " + time_text(change.base_max) : "",
            time_text(change.now),
            (difference > 0 ? "+" : "") + time_text(difference),
            relative(change),
            std::move(last)};
  };
  const Layout::Row titles{"", "kind", "base", "base spread", "new", "change", "", ""};
  std::vector<Change> gates = comparison.gates;
  gates.insert(gates.begin(), comparison.wall);
  std::vector<Layout::Row> rows;
  rows.reserve(gates.size());
  for (const Change& gate : gates) {
    rows.push_back(row(gate, gate.worse_by(comparison.threshold) ? "REGRESSION" : "ok"));
  }
  layout.heading(fmt::format("{} more than {:g}% slower",
                             comparison.regressed() ? "FAILED:" : "Passed: nothing checked is",
                             100 * comparison.threshold));
  layout.table("llrrrrrl", titles, std::exchange(rows, {}));

  explain(comparison, top, layout);

  for (std::size_t index = 0; index < std::min(top, comparison.names.size()); ++index) {
    rows.push_back(row(comparison.names[index], ""));
  }
  if (!rows.empty()) layout.heading("Largest changes, in time not counting what is nested inside");
  layout.table("llrrrrrl", titles, std::exchange(rows, {}));

  for (const Change& change : comparison.efficiencies) {
    rows.push_back(
        {shown_name(change.key), fmt::format("{:.2f}", change.base),
         several ? fmt::format("{:.2f} to {:.2f}", change.base_min, change.base_max) : "",
         fmt::format("{:.2f}", change.now),
         std::abs(change.difference()) < 0.005 ? "" : fmt::format("{:+.2f}", change.difference())});
  }
  if (!rows.empty()) layout.heading("Efficiency");
  layout.table("lrrrr", {"", "base", "base spread", "new", "change"}, rows);
  return layout.text();
}

}  // namespace rankscope::records
