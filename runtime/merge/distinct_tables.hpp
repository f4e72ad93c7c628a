// The tables whose rows nodes have in common: each distinct entry gets one row of the profile.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "hdf5io/write/batch.hpp"
#include "runtime/merge/notes.hpp"
#include "runtime/merge/translation.hpp"

namespace rankscope::merge {

class DistinctTables {
 public:
  DistinctTables(Notes& notes, write::BatchSet& rows) : notes_(notes), rows_(rows) {}

  // Fills in the mapping's names, phases, stacks, kernel_configs and comms, given process_ranks.
  void add(const spool::Catalog& catalog, Mapping& mapping);

  // After the last add(). Gives the members that events may need to name their peers, sorted.
  std::vector<CommMemberRow> finish(std::int32_t rank_count);

  [[nodiscard]] std::int32_t world_size() const { return world_size_; }

 private:
  using TreeIndex = std::unordered_map<std::uint64_t, std::int32_t>;  // by parent and label

  struct Usage {
    std::size_t names = 0, bytes = 0;
    bool capped = false;
  };

  std::int32_t name(const NameRow& name);
  // Past the cap, this gives the parent.
  template <typename Row>
  std::int32_t add_node(TreeIndex& tree, std::size_t cap, std::int32_t label, const Row& row);
  std::int32_t add_frame(StackRow frame);
  void add_stacks(const spool::Catalog& catalog, Mapping& mapping);
  std::int32_t kernel_config(const spool::KernelConfig& config);
  std::int32_t comm(const spool::Comm& comm, const Renumbering& process_ranks);
  void number_split_members();
  void note_cap(std::string_view what, std::size_t cap);

  Notes& notes_;
  write::BatchSet& rows_;
  std::unordered_map<std::string, std::int32_t> name_rows_;
  std::map<std::string, Usage> by_category_;
  TreeIndex phases_, stacks_;
  std::map<std::array<std::int32_t, 3>, std::int32_t> frame_labels_;  // by name, file and line
  std::set<std::string_view> capped_trees_;
  std::map<spool::KernelConfig, std::int32_t> kernel_config_rows_;
  std::vector<CommRow> comms_;
  std::unordered_map<std::uint64_t, std::int32_t> comm_rows_;
  std::vector<CommMemberRow> members_;
  // By communicator: the key, the rank in the parent and the place in members_ of each that has
  // one.
  std::map<std::int32_t, std::vector<std::tuple<std::int32_t, std::int32_t, std::size_t>>> splits_;
  std::int32_t world_size_ = 0;
};

}  // namespace rankscope::merge
