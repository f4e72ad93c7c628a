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
std::int32_t DistinctTables::add_node(TreeIndex& tree, std::size_t cap, std::int32_t label,
                                      const Row& row) {
  if (row.name == kNone) return row.parent;
  const std::uint64_t key = static_cast<std::uint64_t>(row.parent + 1) << 32 | label;
  if (const auto known = tree.find(key); known != tree.end()) return known->second;
  if (tree.size() < cap) return tree[key] = rows_.add(row);
  if (capped_trees_.insert(Row::kTable).second) note_cap(Row::kTable, cap);
  return row.parent;
}

std::int32_t DistinctTables::add_frame(StackRow frame) {
  const std::array key{frame.name, frame.file, frame.line};
  const auto label = frame_labels_.try_emplace(key, frame_labels_.size());
  const std::int32_t row = add_node(stacks_, kMaxStacks, label.first->second, frame);
  if (label.second && row == frame.parent) frame_labels_.erase(label.first);
  return row;
}

// Addresses on one line become one frame, and an address in inlined calls becomes several.
void DistinctTables::add_stacks(const spool::Catalog& catalog, Mapping& mapping) {
  constexpr std::size_t kMaxInlined = 64;
  std::vector<const spool::Place*> inlined;
  for (const spool::Frame& frame : catalog.stacks) {
    std::int32_t row = add_frame({mapping.names(frame.name), mapping.stacks(frame.parent)});
    for (std::size_t place = frame.place;
         place < catalog.places.size() && inlined.size() < kMaxInlined;
         place = inlined.back()->inlined_at) {
      inlined.push_back(&catalog.places[place]);
    }
    for (; !inlined.empty(); inlined.pop_back()) {
      const spool::Place& place = *inlined.back();
      row = add_frame({mapping.names(place.function), row, mapping.names(place.file), place.line});
    }
    mapping.stacks.rows.push_back(row);
  }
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
  for (const TreeRow& each : catalog.phases) {
    const PhaseRow phase{{mapping.names(each.name), mapping.phases(each.parent)}};
    mapping.phases.rows.push_back(add_node(phases_, kMaxPhases, phase.name, phase));
  }
  add_stacks(catalog, mapping);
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
  frame_labels_.clear();
  std::ranges::sort(members_, {}, kMemberOrder);
  const auto same = [](const auto& a, const auto& b) { return kMemberOrder(a) == kMemberOrder(b); };
  members_.erase(std::unique(members_.begin(), members_.end(), same), members_.end());
  for (const CommRow& each : comms_) rows_.add(each);
  for (const CommMemberRow& member : members_) rows_.add(member);
  // Only NCCL names a peer by its place in a communicator.
  return by_category_.contains(Category("nccl").text()) ? members_ : std::vector<CommMemberRow>();
}

}  // namespace rankscope::merge
