// The small tables, which writer 0 builds from one catalog after another.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/merge/distinct_tables.hpp"
#include "runtime/merge/overview.hpp"
#include "runtime/merge/run_attributes.hpp"

namespace rankscope::merge {

class Tables {
 public:
  Tables(const Overview& overview, Notes& notes)
      : overview_(overview), notes_(notes), distinct_(notes) {}

  // Takes the catalogs in the order of the overview's parts.
  Mapping add(const spool::Catalog& catalog);
  // After the last add(). Gives what Translator needs of the communicators.
  std::vector<Member> finish();

  [[nodiscard]] std::int64_t rank_count() const { return rank_count_; }
  [[nodiscard]] bool partial() const { return partial_; }
  // Whether the user asked for less than every rank's whole timeline.
  [[nodiscard]] bool windowed() const { return windowed_; }
  // A sentence on the ranks that rankscope moved, or nothing.
  [[nodiscard]] std::string moves() const;

  void write_to(write::SerialFile& file) const;

 private:
  struct PlacedRank {
    spool::Rank rank;
    std::int32_t node = spool::kNone;
  };

  std::int32_t checked_rank(std::int32_t rank);
  void add_node(const spool::Node& node, Mapping& mapping, Clock& clock);
  void add_ranks(const spool::Catalog& catalog, const Mapping& mapping, Clock& clock);
  void add_processes(const spool::Catalog& catalog, Mapping& mapping, Clock& clock);
  void add_windows(const spool::Catalog& catalog, Clock& clock);

  const Overview& overview_;
  Notes& notes_;
  DistinctTables distinct_;
  RunAttributes attributes_;
  write::Batch nodes_{"nodes",
                      "hostname machine step_cpuset shared_pool clock_offset_ns clock_error_ns"};
  write::Batch machines_{"machines", "hwloc_xml"};
  write::Batch cpus_{"topology/cpus", "node os_index core socket numa"};
  write::Batch gpus_{"topology/gpus", "node uuid pci model numa"};
  write::Batch nics_{"topology/nics", "node device pci numa"};
  write::Batch processes_{"processes",
                          "rank node pid parent_pid command start_ns end_ns exit_code signal"};
  write::Batch tracks_{"tracks", "rank process kind id gpu label cpuset"};
  write::Batch windows_{"windows", "start_ns end_ns rank"};
  write::Batch pending_{"pending", "rank name peer tag comm posted_ns"};
  std::map<std::string, std::int32_t> machine_rows_;
  std::map<std::int32_t, PlacedRank> ranks_;
  std::int32_t rank_count_ = 0;
  bool partial_ = false, windowed_ = false;
};

}  // namespace rankscope::merge
