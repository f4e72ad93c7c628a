#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "hdf5io/write/serial_file.hpp"
#include "runtime/merge/overview.hpp"

namespace rankscope::merge {

// The attributes of /run.
class RunAttributes {
 public:
  void add(const spool::Catalog& catalog);
  void write_to(write::SerialFile& file, const Overview& overview) const;

 private:
  // CPU model, CPUs, memory in GiB, GPU models.
  using Hardware = std::tuple<std::string, std::size_t, std::int64_t, std::vector<std::string>>;

  std::map<std::string, std::set<std::string>> versions_;
  std::map<Hardware, int> nodes_by_hardware_;
  std::set<std::string> rank_sources_;
};

}  // namespace rankscope::merge
