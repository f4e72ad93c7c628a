// The tables whose rows nodes have in common: each distinct entry gets one row of the profile.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "hdf5io/write/serial_file.hpp"
#include "runtime/merge/notes.hpp"
#include "runtime/merge/translation.hpp"

namespace rankscope::merge {

class DistinctTables {
 public:
  explicit DistinctTables(Notes& notes) : notes_(notes) {}

  // Fills in the mapping's names, phases, stacks, kernel_configs and comms, given process_ranks.
  void add(const spool::Catalog& catalog, Mapping& mapping);

  // After the last add(). Gives the members that events may need to name their peers, sorted.
  std::vector<Member> finish();

  [[nodiscard]] std::int32_t world_size() const { return world_size_; }
  void write_to(write::SerialFile& file) const;

 private:
  struct Tree {
    write::Batch table;
    std::size_t cap;
    std::unordered_map<std::uint64_t, std::int32_t> rows;
  };
  struct Usage {
    std::size_t names = 0, bytes = 0;
    bool capped = false;
  };

  std::int32_t name(const spool::Name& name);
  Renumbering add_tree(Tree& tree, const std::vector<spool::TreeNode>& nodes,
                       const Renumbering& names);
  std::int32_t kernel_config(const spool::KernelConfig& config);
  std::int32_t comm(const spool::Comm& comm, const Renumbering& process_ranks);
  void note_cap(std::string_view what, std::size_t cap);

  static constexpr std::size_t kMaxPhases = 262'144;
  static constexpr std::size_t kMaxStacks = 1'048'576;

  Notes& notes_;
  write::Batch names_{"names", "text category domain unit nvtx_category metric_kind"};
  std::unordered_map<std::string, std::int32_t> name_rows_;
  std::map<std::string, Usage> by_category_;
  Tree phases_{{"phases", "name parent"}, kMaxPhases};
  Tree stacks_{{"stacks", "name parent"}, kMaxStacks};
  write::Batch kernel_configs_{"kernel_configs",
                               "grid_x grid_y grid_z block_x block_y block_z registers "
                               "static_shared_bytes dynamic_shared_bytes graph_id"};
  std::map<spool::KernelConfig, std::int32_t> kernel_config_rows_;
  std::vector<std::pair<std::string, std::int32_t>> comms_;  // label and member count
  std::unordered_map<std::uint64_t, std::int32_t> comm_rows_;
  std::vector<Member> members_;
  std::int32_t world_size_ = 0;
};

}  // namespace rankscope::merge
