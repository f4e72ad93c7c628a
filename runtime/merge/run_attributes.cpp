#include "runtime/merge/run_attributes.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <mpi.h>

#include <nlohmann/json.hpp>

#include "runtime/os/text.hpp"

namespace rankscope::merge {
namespace {

std::string text_of(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string text_of(const spool::TextPairs& pairs) {
  nlohmann::json object = nlohmann::json::object();
  for (const auto& [key, value] : pairs) object[key] = value;
  return text_of(object);
}

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  int length = 0;
  MPI_Get_library_version(text, &length);
  const std::string_view whole = text;
  return std::string(whole.substr(0, whole.find_first_of(",\n")));
}

std::string hdf5_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return fmt::format("{}.{}.{}", major, minor, release);
}

// The one that Open MPI loaded, else the one that the agents were built with.
std::string ucx_version() {
  void* const library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
  void* const function = library == nullptr ? nullptr : dlsym(library, "ucp_get_version_string");
  return function == nullptr ? RANKSCOPE_UCX_VERSION
                             : reinterpret_cast<const char* (*)()>(function)();
}

}  // namespace

void RunAttributes::add(const spool::Catalog& catalog) {
  const spool::Node& node = catalog.node;
  for (const auto& [component, version] : node.versions) versions_[component].insert(version);
  for (const spool::Rank& rank : catalog.ranks) rank_sources_.insert(rank.source);
  std::vector<std::string> gpus;
  gpus.reserve(node.gpus.size());
  for (const GpuRow& gpu : node.gpus) gpus.push_back(gpu.model);
  // Rounded, since identical nodes report slightly different amounts.
  const std::int64_t gib = ((node.memory_bytes >> 29) + 1) / 2;
  ++nodes_by_hardware_[{node.cpu_model, node.cpus.size(), gib, gpus}];
}

void RunAttributes::write_to(write::SerialFile& file, const Overview& overview) const {
  spool::TextPairs versions = {{"rankscope", RANKSCOPE_VERSION},
                               {"writer_mpi", mpi_version()},
                               {"hdf5", hdf5_version()},
                               {"ucx", ucx_version()}};
  for (const auto& [component, seen] : versions_) {
    versions.emplace_back(component, os::joined({seen.begin(), seen.end()}, ", "));
  }
  nlohmann::json machines = nlohmann::json::array();
  for (const auto& [hardware, nodes] : nodes_by_hardware_) {
    nlohmann::json& machine = machines.emplace_back();
    machine["nodes"] = nodes;
    machine["cpu_model"] = std::get<0>(hardware);
    machine["cpus"] = std::get<1>(hardware);
    machine["memory_gib"] = std::get<2>(hardware);
    machine["gpus"] = std::get<3>(hardware);
  }
  nlohmann::json hardware;
  hardware["machines"] = machines;
  // A rank that died before MPI_Init is numbered by its task, but MPI numbered the run.
  std::string rank_source = rank_sources_.empty() ? "task" : *rank_sources_.begin();
  for (const char* source : {"launcher", "torchrun", "mpi"}) {
    if (rank_sources_.contains(source)) rank_source = source;
  }

  const spool::Run& run = overview.run;
  h5::write_attribute(file.run(), "wall_ns", overview.wall_ns);
  h5::write_attribute(file.run(), "restart_count", run.restart_count);
  for (const auto& [name, text] : spool::TextPairs{{"name", run.name},
                                                   {"command", run.command},
                                                   {"job_id", run.job_id},
                                                   {"step_id", run.step_id},
                                                   {"outcome", overview.outcome},
                                                   {"rank_source", rank_source},
                                                   {"options", text_of(run.options)},
                                                   {"tags", text_of(run.tags)},
                                                   {"versions", text_of(versions)},
                                                   {"hardware", text_of(hardware)}}) {
    h5::write_attribute(file.run(), name, text);
  }
}

}  // namespace rankscope::merge
