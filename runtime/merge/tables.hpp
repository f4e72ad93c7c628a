// The small tables, which writer 0 builds from one catalog after another.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/merge/distinct_tables.hpp"
#include "runtime/merge/overview.hpp"

namespace rankscope::merge {

class Tables {
 public:
  Tables(const Overview& overview, Notes& notes, write::BatchSet& rows)
      : overview_(overview), notes_(notes), rows_(rows), distinct_(notes, rows) {}

  // Takes the catalogs in the order of the overview's parts.
  Mapping add(const spool::Catalog& catalog);
  // After the last add(). Gives what Translator needs of the communicators.
  std::vector<CommMemberRow> finish();

  [[nodiscard]] std::int64_t rank_count() const { return rank_count_; }
  [[nodiscard]] bool partial() const { return partial_; }
  // Whether the user asked for less than every rank's whole timeline.
  [[nodiscard]] bool windowed() const { return windowed_; }
  // A sentence on the ranks that rankscope moved, or nothing.
  [[nodiscard]] std::string moves() const;

 private:
  std::int32_t checked_rank(std::int32_t rank);
  void add_node(const spool::Node& node, Mapping& mapping, Clock& clock);
  void add_ranks(const spool::Catalog& catalog, const Mapping& mapping, Clock& clock);
  void add_processes(const spool::Catalog& catalog, Mapping& mapping, Clock& clock);
  template <typename Row>
  Renumbering copy(const std::vector<Row>& rows, const Mapping& mapping, Clock& clock);
  void add_windows(const spool::Catalog& catalog, Clock& clock);

  const Overview& overview_;
  Notes& notes_;
  write::BatchSet& rows_;
  DistinctTables distinct_;
  std::map<std::string, std::int32_t> machine_rows_;
  std::map<std::int32_t, RankRow> ranks_;
  std::int32_t node_count_ = 0, rank_count_ = 0;
  bool partial_ = false, windowed_ = false;
};

}  // namespace rankscope::merge
