#include "runtime/export/catalog.hpp"

#include <fmt/core.h>

#include <cmath>

#include "runtime/os/text.hpp"

namespace rankscope::exporting {
namespace {

void read_names(const Reader& reader, Catalog& catalog) {
  const Table table = reader.read("names");
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const auto text = [&](std::string_view column) {
      return os::printable(table.text(column)[row]);
    };
    catalog.names.add({text("text"), text("category"), text("domain"), text("unit"),
                       text("metric_kind") == "counter"});
  }
}

void read_places(const Reader& reader, Catalog& catalog) {
  const Table nodes = reader.read("nodes", {"hostname"});
  for (const std::string& name : nodes.text("hostname")) catalog.hostnames.add(os::printable(name));
  const Table comms = reader.read("comms", {"label"});
  for (const std::string& label : comms.text("label"))
    catalog.comm_labels.add(os::printable(label));
  const Table cpus = reader.read("topology/cpus", {"os_index"});
  for (const std::int32_t number : cpus.int32("os_index")) catalog.cpu_numbers.add(number);
  const Table gpus = reader.read("topology/gpus", {"node"});
  auto gpus_on_node = filled_rows<std::int32_t>(catalog.hostnames.size());
  for (const std::int32_t node : gpus.int32("node")) catalog.gpu_numbers.add(gpus_on_node[node]++);
  const Table ranks = reader.read("ranks", {"node"});
  for (const std::int32_t node : ranks.int32("node")) catalog.ranks.add({.node = node});
}

std::string program_of(const std::string& command) {
  const std::string first_word = command.substr(0, command.find(' '));
  return first_word.substr(first_word.rfind('/') + 1);
}

void read_processes(const Reader& reader, Catalog& catalog) {
  const Table table = reader.read("processes");
  // Viewers sort by name.
  const std::size_t digits = std::to_string(std::max(catalog.ranks.size() - 1, 0)).size();
  for (std::size_t row = 0; row < table.rows(); ++row) {
    Catalog::Process process{table.int32("rank")[row], table.int32("node")[row],
                             table.int32("pid")[row], os::printable(table.text("command")[row])};
    process.label = fmt::format(
        "{} ({} on {})",
        process.rank < 0 ? "launcher" : fmt::format("rank {:0{}}", process.rank, digits),
        program_of(process.command), catalog.hostnames[process.node]);
    std::int32_t& first = catalog.ranks[process.rank].first_process;
    if (process.rank >= 0 && first < 0) first = catalog.processes.size();
    catalog.processes.add(std::move(process));
  }
}

void read_tracks(const Reader& reader, Catalog& catalog) {
  const Table table = reader.read("tracks");
  for (std::size_t row = 0; row < table.rows(); ++row) {
    Catalog::Track track{table.int32("rank")[row],
                         table.int32("process")[row],
                         table.int32("gpu")[row],
                         table.int64("id")[row],
                         table.text("kind")[row] == "stream",
                         os::printable(table.text("label")[row])};
    if (track.label.empty()) {
      track.label = fmt::format("{} {}", track.is_stream ? "stream" : "thread", track.id);
    }
    if (track.is_stream && track.gpu >= 0 && !track.label.starts_with("GPU")) {
      track.label = fmt::format("GPU {} {}", catalog.gpu_numbers[track.gpu], track.label);
    }
    std::int32_t& first = catalog.ranks[track.rank].first_thread;
    if (track.rank >= 0 && !track.is_stream && first < 0) first = catalog.tracks.size();
    catalog.tracks.add(std::move(track));
  }
}

}  // namespace

Tree::Tree(const Reader& reader, std::string_view table) : table_(reader.read(table)) {}

std::vector<std::int32_t> Tree::names_to(std::int32_t row) const {
  const auto names = table_.int32("name"), parents = table_.int32("parent");
  std::vector<std::int32_t> path;
  for (; row >= 0; row = parents[row]) path.push_back(names[row]);
  std::reverse(path.begin(), path.end());
  return path;
}

std::vector<MetricSample> metric_samples(const Table& batch) {
  const auto node = batch.int32("node"), rank = batch.int32("rank"), name = batch.int32("name"),
             cpu = batch.int32("cpu"), gpu = batch.int32("gpu");
  const auto time = batch.int64("time_ns");
  const auto value = batch.float64("value");
  std::vector<MetricSample> samples;
  for (std::size_t i = 0; i < batch.rows(); ++i) {
    if (!std::isfinite(value[i])) continue;
    samples.push_back({{node[i], rank[i], name[i], cpu[i], gpu[i]}, bounded(time[i]), value[i]});
  }
  return samples;
}

Catalog::Catalog(const Reader& reader) : phases(reader, "phases") {
  read_names(reader, *this);
  read_places(reader, *this);
  read_processes(reader, *this);
  read_tracks(reader, *this);
}

std::string Catalog::path(const Tree& tree, std::int32_t row, char separator) const {
  std::string path;
  for (const std::int32_t name : tree.names_to(row)) (path += names[name].text) += separator;
  if (!path.empty()) path.pop_back();
  return path;
}

std::string Catalog::device_label(const Series& series) const {
  if (series.cpu >= 0) return fmt::format("CPU {}", cpu_numbers[series.cpu]);
  return series.gpu >= 0 ? fmt::format("GPU {}", gpu_numbers[series.gpu])
                         : names[series.name].domain;
}

std::string Catalog::series_label(const Series& series) const {
  const std::string device = device_label(series);
  return names[series.name].text + (device.empty() ? "" : ", " + device);
}

}  // namespace rankscope::exporting
