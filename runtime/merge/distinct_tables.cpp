#include "runtime/merge/distinct_tables.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/os/format.hpp"

namespace rankscope::merge {
namespace {

// By category, so that a flood of NVTX names cannot crowd out a later node's MPI calls.
constexpr std::size_t kMaxNames = 100'000;
constexpr std::size_t kMaxNameBytes = 16 << 20;
constexpr std::size_t kMaxKernelConfigs = 262'144, kMaxPhases = 262'144, kMaxStacks = 1'048'576;

}  // namespace

void DistinctTables::note_cap(std::string_view what, std::size_t cap) {
  notes_.add(spool::make_note(
      "table-cap", fmt::format("a profile keeps {} distinct {}; later ones are not told apart, but "
                               "their events are kept",
                               os::format_count(static_cast<std::int64_t>(cap)), what)));
}

std::int32_t DistinctTables::name(const NameRow& name) {
  std::string key = name.text;
  for (const std::string* field :
       {&name.category, &name.domain, &name.unit, &name.nvtx_category, &name.metric_kind}) {
    key.append(1, '\0').append(*field);
  }
  if (const auto known = name_rows_.find(key); known != name_rows_.end()) return known->second;
  Usage& usage = by_category_[name.category];
  const NameRow other{"(other names)", name.category};
  if ((usage.names >= kMaxNames || usage.bytes >= kMaxNameBytes) && name != other) {
    if (!std::exchange(usage.capped, true)) note_cap(name.category + " names", usage.names);
    return this->name(other);
  }
  ++usage.names;
  usage.bytes += key.size();
  return name_rows_[std::move(key)] = rows_.add(name);
}

template <typename Row>
Renumbering DistinctTables::add_tree(TreeIndex& tree, std::size_t cap,
                                     const std::vector<TreeRow>& nodes, const Renumbering& names) {
  Renumbering rows;
  bool capped = false;
  for (const TreeRow& node : nodes) {
    const std::int32_t parent = rows(node.parent);
    const std::int32_t name = names(node.name);
    const std::uint64_t key = static_cast<std::uint64_t>(parent + 1) << 32 | (name + 1);
    const auto known = tree.find(key);
    if (known != tree.end()) {
      rows.rows.push_back(known->second);
    } else if (name == kNone || tree.size() >= cap) {
      rows.rows.push_back(parent);
      capped = capped || name != kNone;
    } else {
      rows.rows.push_back(tree[key] = rows_.add(Row{{.name = name, .parent = parent}}));
    }
  }
  if (capped) note_cap(Row::kTable, cap);
  return rows;
}

std::int32_t DistinctTables::kernel_config(const spool::KernelConfig& config) {
  const auto known = kernel_config_rows_.find(config);
  if (known != kernel_config_rows_.end()) return known->second;
  if (kernel_config_rows_.size() == kMaxKernelConfigs) {
    note_cap("kernel launch configurations", kMaxKernelConfigs);
    return kNone;
  }
  const auto& [grid, block, registers, static_bytes, dynamic_bytes, graph] = config;
  return kernel_config_rows_[config] =
             rows_.add(KernelConfigRow{.grid_x = grid[0],
                                       .grid_y = grid[1],
                                       .grid_z = grid[2],
                                       .block_x = block[0],
                                       .block_y = block[1],
                                       .block_z = block[2],
                                       .registers = registers,
                                       .static_shared_bytes = static_bytes,
                                       .dynamic_shared_bytes = dynamic_bytes,
                                       .graph_id = static_cast<std::int32_t>(graph)});
}

std::int32_t DistinctTables::comm(const spool::Comm& comm, const Renumbering& process_ranks) {
  const auto [entry, is_new] = comm_rows_.try_emplace(comm.id, comms_.size());
  if (is_new) comms_.push_back({.member_count = 0});
  auto& [label, member_count] = comms_[entry->second];
  if (label.empty()) label = comm.label;
  member_count = std::max(member_count, comm.member_count);
  if (label == "MPI_COMM_WORLD") world_size_ = std::max(world_size_, member_count);
  for (const spool::CommMember& member : comm.members) {
    if (member.parent_rank >= 0)
      splits_[entry->second].emplace_back(member.key, member.parent_rank, members_.size());
    members_.push_back({.comm = entry->second,
                        .comm_rank = member.comm_rank,
                        .rank = member.process < 0 ? member.rank : process_ranks(member.process)});
  }
  return entry->second;
}

void DistinctTables::add(const spool::Catalog& catalog, Mapping& mapping) {
  for (const NameRow& each : catalog.names) mapping.names.rows.push_back(name(each));
  mapping.phases = add_tree<PhaseRow>(phases_, kMaxPhases, catalog.phases, mapping.names);
  mapping.stacks = add_tree<StackRow>(stacks_, kMaxStacks, catalog.stacks, mapping.names);
  for (const spool::KernelConfig& each : catalog.kernel_configs) {
    mapping.kernel_configs.rows.push_back(kernel_config(each));
  }
  for (const spool::Comm& each : catalog.comms) {
    mapping.comms.rows.push_back(comm(each, mapping.process_ranks));
  }
}

void DistinctTables::number_split_members() {
  std::vector<std::int32_t> counts(comms_.size());
  for (const CommMemberRow& member : members_) ++counts[member.comm];
  for (auto& [comm, members] : splits_) {
    if (std::ssize(members) != counts[comm] || comms_[comm].member_count > counts[comm]) continue;
    std::ranges::sort(members);
    for (std::int32_t number = 0; number < counts[comm]; ++number)
      members_[std::get<2>(members[number])].comm_rank = number;
  }
  for (std::size_t comm = 0; comm < comms_.size(); ++comm) {
    if (comms_[comm].member_count == 0) comms_[comm].member_count = counts[comm];
  }
}

std::vector<CommMemberRow> DistinctTables::finish(std::int32_t rank_count) {
  number_split_members();
  for (CommMemberRow& member : members_) {
    if (member.rank < 0 || member.rank >= rank_count) member.rank = kNone;
  }
  name_rows_ = decltype(name_rows_)();
  phases_ = stacks_ = comm_rows_ = decltype(comm_rows_)();
  kernel_config_rows_.clear();
  std::ranges::sort(members_, {}, kMemberOrder);
  const auto same = [](const auto& a, const auto& b) { return kMemberOrder(a) == kMemberOrder(b); };
  members_.erase(std::unique(members_.begin(), members_.end(), same), members_.end());
  for (const CommRow& each : comms_) rows_.add(each);
  for (const CommMemberRow& member : members_) rows_.add(member);
  // Only NCCL names a peer by its place in a communicator.
  return by_category_.contains(Category("nccl").text()) ? members_ : std::vector<CommMemberRow>();
}

}  // namespace rankscope::merge
