#include "runtime/report/page/page.hpp"

#include <fmt/core.h>

#include "rankscope/schema.hpp"

namespace rankscope::report::page {

std::int32_t Page::name(std::int32_t row) {
  if (name_numbers_[row] < 0) {
    name_numbers_[row] = static_cast<std::int32_t>(names_.size());
    names_.push_back(&catalog.names[row]);
  }
  return name_numbers_[row];
}

void Page::put_json(std::string_view key, std::string_view json) {
  (json_ += fmt::format("{}\"{}\":", json_.empty() ? '{' : ',', key)) += json;
}

void Page::copy(std::string_view table, std::string_view as, const Texts& columns) {
  const Table rows = reader.read(table, columns);
  for (const std::string& column : columns) {
    const std::string key = fmt::format("{}.{}", as, column);
    const schema::Type type = schema::column(schema::table(table), column).type;
    if (type == schema::Type::kText) put(key, rows.text(column), std::identity{});
    if (type == schema::Type::kInt32) put(key, rows.int32(column), std::identity{});
    if (type == schema::Type::kInt64) put(key, rows.int64(column), std::identity{});
  }
}

std::string Page::finish() {
  put("names.text", names_, &Catalog::Name::text);
  put("names.category", names_, &Catalog::Name::category);
  put("names.domain", names_, &Catalog::Name::domain);
  return std::move(json_) + '}';
}

void add_places(Page& page) {
  page.copy("nodes", "nodes", {"hostname", "step_cpuset", "clock_error_ns"});
  page.copy("ranks", "ranks",
            {"node", "cpuset", "bound_by", "nearest_gpu", "exit_code", "signal", "traced",
             "lost_events"});
  page.copy("topology/gpus", "gpus", {"node", "pci", "model", "numa"});
  page.copy("topology/nics", "nics", {"node", "device", "numa"});
  page.copy("environment", "environment", {"key", "value"});

  // Nodes with the same CPUs share a layout: os_index, core and NUMA node, three numbers a CPU.
  auto cpus_of = filled_rows<Integers>(page.catalog.hostnames.size());
  const Table cpus = page.reader.read("topology/cpus");
  const auto node = cpus.int32("node"), number = cpus.int32("os_index"), core = cpus.int32("core"),
             numa = cpus.int32("numa");
  for (std::size_t i = 0; i < cpus.rows(); ++i) {
    cpus_of[node[i]].insert(cpus_of[node[i]].end(), {number[i], core[i], numa[i]});
  }
  std::vector<Integers> layouts;
  Integers layout_of_node, joined;
  for (std::int32_t row = 0; row < cpus_of.size(); ++row) {
    layout_of_node.push_back(std::find(layouts.begin(), layouts.end(), cpus_of[row]) -
                             layouts.begin());
    if (static_cast<std::size_t>(layout_of_node.back()) < layouts.size()) continue;
    layouts.push_back(cpus_of[row]);
    joined.insert(joined.end(), cpus_of[row].begin(), cpus_of[row].end());
  }
  page.put("nodes.layout", layout_of_node);
  page.put("layouts.length", layouts, [](const Integers& layout) { return layout.size(); });
  page.put("layouts.cpus", joined);
}

}  // namespace rankscope::report::page
