#include "runtime/merge/distinct_tables.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/os/format.hpp"

namespace rankscope::merge {
namespace {

// By category, so that a flood of NVTX names cannot crowd out a later node's MPI calls.
constexpr std::size_t kMaxNames = 100'000;
constexpr std::size_t kMaxNameBytes = 16 << 20;
constexpr std::size_t kMaxKernelConfigs = 262'144;

}  // namespace

void DistinctTables::note_cap(std::string_view what, std::size_t cap) {
  notes_.add({"warning", "table-cap",
              fmt::format("a profile keeps {} distinct {}; later ones are not told apart, but "
                          "their events are kept",
                          os::format_count(static_cast<std::int64_t>(cap)), what)});
}

std::int32_t DistinctTables::name(const spool::Name& name) {
  std::string key = name.text;
  for (const std::string* field :
       {&name.category, &name.domain, &name.unit, &name.nvtx_category, &name.metric_kind}) {
    key.append(1, '\0').append(*field);
  }
  if (const auto known = name_rows_.find(key); known != name_rows_.end()) return known->second;
  Usage& usage = by_category_[name.category];
  const spool::Name other{"(other names)", name.category};
  if ((usage.names >= kMaxNames || usage.bytes >= kMaxNameBytes) && name != other) {
    if (!std::exchange(usage.capped, true)) note_cap(name.category + " names", usage.names);
    return this->name(other);
  }
  ++usage.names;
  usage.bytes += key.size();
  return name_rows_[std::move(key)] = names_.add(name.text, name.category, name.domain, name.unit,
                                                 name.nvtx_category, name.metric_kind);
}

Renumbering DistinctTables::add_tree(Tree& tree, const std::vector<spool::TreeNode>& nodes,
                                     const Renumbering& names) {
  Renumbering rows;
  bool capped = false;
  for (const spool::TreeNode& node : nodes) {
    const std::int32_t parent = rows(node.parent);
    const std::int32_t name = names(node.name);
    const std::uint64_t key = static_cast<std::uint64_t>(parent + 1) << 32 | (name + 1);
    const auto known = tree.rows.find(key);
    if (known != tree.rows.end()) {
      rows.rows.push_back(known->second);
    } else if (name == spool::kNone || tree.table.rows() >= tree.cap) {
      rows.rows.push_back(parent);
      capped = capped || name != spool::kNone;
    } else {
      rows.rows.push_back(tree.rows[key] = tree.table.add(name, parent));
    }
  }
  if (capped) note_cap(tree.table.table().name, tree.cap);
  return rows;
}

std::int32_t DistinctTables::kernel_config(const spool::KernelConfig& config) {
  const auto known = kernel_config_rows_.find(config);
  if (known != kernel_config_rows_.end()) return known->second;
  if (kernel_configs_.rows() == kMaxKernelConfigs) {
    note_cap("kernel launch configurations", kMaxKernelConfigs);
    return spool::kNone;
  }
  const auto& [grid, block, registers, static_bytes, dynamic_bytes, graph] = config;
  return kernel_config_rows_[config] =
             kernel_configs_.add(grid[0], grid[1], grid[2], block[0], block[1], block[2], registers,
                                 static_bytes, dynamic_bytes, graph);
}

std::int32_t DistinctTables::comm(const spool::Comm& comm, const Renumbering& process_ranks) {
  const auto [entry, is_new] = comm_rows_.try_emplace(comm.id, comms_.size());
  if (is_new) comms_.emplace_back();
  auto& [label, member_count] = comms_[entry->second];
  if (label.empty()) label = comm.label;
  member_count = std::max(member_count, comm.member_count);
  if (label == "MPI_COMM_WORLD") world_size_ = std::max(world_size_, member_count);
  for (const spool::CommMember& member : comm.members) {
    members_.push_back({entry->second, member.comm_rank, process_ranks(member.process)});
  }
  return entry->second;
}

void DistinctTables::add(const spool::Catalog& catalog, Mapping& mapping) {
  for (const spool::Name& each : catalog.names) mapping.names.rows.push_back(name(each));
  mapping.phases = add_tree(phases_, catalog.phases, mapping.names);
  mapping.stacks = add_tree(stacks_, catalog.stacks, mapping.names);
  for (const spool::KernelConfig& each : catalog.kernel_configs) {
    mapping.kernel_configs.rows.push_back(kernel_config(each));
  }
  for (const spool::Comm& each : catalog.comms) {
    mapping.comms.rows.push_back(comm(each, mapping.process_ranks));
  }
}

std::vector<Member> DistinctTables::finish() {
  name_rows_ = decltype(name_rows_)();
  phases_.rows = stacks_.rows = comm_rows_ = decltype(comm_rows_)();
  kernel_config_rows_.clear();
  std::sort(members_.begin(), members_.end());
  members_.erase(std::unique(members_.begin(), members_.end()), members_.end());
  // Only NCCL names a peer by its place in a communicator.
  return by_category_.contains("nccl") ? members_ : std::vector<Member>();
}

void DistinctTables::write_to(write::SerialFile& file) const {
  write::Batch comms("comms", "label member_count");
  for (const auto& [label, member_count] : comms_) comms.add(label, member_count);
  write::Batch members("comm_members", "comm comm_rank rank");
  for (const Member& member : members_) members.add(member.comm, member.comm_rank, member.rank);
  file.write(comms);
  file.write(members);
  for (const write::Batch* table : {&names_, &phases_.table, &stacks_.table, &kernel_configs_}) {
    file.write(*table);
  }
}

}  // namespace rankscope::merge
