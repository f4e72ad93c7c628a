#include "runtime/report/page/page.hpp"

#include <fmt/format.h>

#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/report/page/rank_grid.hpp"

namespace rankscope::report::page {

std::int32_t Page::name(std::int32_t row) {
  if (name_numbers_[row] < 0) {
    name_numbers_[row] = static_cast<std::int32_t>(names_.size());
    names_.push_back(&profile.names[row]);
  }
  return name_numbers_[row];
}

std::int32_t Page::text(const std::string& text) {
  const auto [entry, is_new] = text_numbers_.try_emplace(text, texts_.size());
  if (is_new) texts_.push_back(text);
  return entry->second;
}

std::string Page::shortened(const std::string& text) const {
  return os::shortened(os::printable(text), std::max<std::size_t>(most(400), 24));
}

void Page::put_json(std::string_view key, std::string_view json) {
  (json_ += fmt::format("{}\"{}\":", json_.empty() ? '{' : ',', key)) += json;
}

std::string Page::finish() {
  put("names.text", names_, &model::Name::text);
  put("names.brief", names_, [&](const model::Name* name) {
    const std::string brief = os::without_parameters(name->text);
    return brief == name->text ? 0 : text(brief);
  });
  put("texts.all", texts_);
  put("names.category", names_, &model::Name::category);
  put("names.domain", names_, &model::Name::domain);
  return std::move(json_) + '}';
}

void add_traffic(Page& page) {
  RankGrid grid(page.most(kCellBudget), true);
  for (Scan<TrafficRow> rows(page.reader); const TrafficRow* row = rows.next();) {
    if (!page.profile.ranks.has(row->source) || !page.profile.ranks.has(row->dest)) continue;
    grid.add(row->source, row->dest, row->bytes, row->messages);
  }
  grid.write(page, "traffic");
}

void add_places(Page& page) {
  const Profile& profile = page.profile;
  page.copy("nodes", profile.nodes, &NodeRow::hostname, &NodeRow::step_cpuset);
  page.copy("ranks", profile.ranks, &RankRow::node, &RankRow::cpuset, &RankRow::bound_by,
            &RankRow::nearest_gpu);
  page.copy("gpus", profile.gpus, &GpuRow::node, &GpuRow::pci, &GpuRow::model, &GpuRow::numa);
  page.copy("nics", read_rows<NicRow>(page.reader), &NicRow::node, &NicRow::device, &NicRow::numa);
  page.copy("environment", read_rows<VariableRow>(page.reader), &VariableRow::key,
            &VariableRow::value);

  // Nodes with the same CPUs share a layout: os_index, core and NUMA node, three numbers a CPU.
  Rows<Integers> cpus_of(page.profile.nodes.size());
  for (const CpuRow& cpu : profile.cpus)
    cpus_of[cpu.node].insert(cpus_of[cpu.node].end(), {cpu.os_index, cpu.core, cpu.numa});
  std::vector<Integers> layouts;
  Integers layout_of_node, joined;
  for (std::int32_t row = 0; row < std::ssize(cpus_of); ++row) {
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
