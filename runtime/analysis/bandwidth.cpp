#include "runtime/analysis/bandwidth.hpp"

#include <bit>
#include <cmath>
#include <set>

#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/waits.hpp"

namespace rankscope::analysis {

static NcclRole role_of(const Profile& profile, std::int32_t name) {
  return name == kAllToAll ? NcclRole("alltoall") : profile.names[name].nccl;
}

void Bandwidths::add(const Transfer& transfer) {
  constexpr std::size_t kMaxKinds = std::size_t{1} << 18;
  if (transfer.comm < 0 || transfer.bytes <= 0 || transfer.time_ns <= 0) return;
  // The factors depend on the operation.
  const NcclRole role = role_of(profile_, transfer.name);
  if (role->kind == NcclRoleInfo::kNoData || role == "coalesced" || role == "barrier") return;
  const std::tuple key{
      transfer.comm,   transfer.name, static_cast<int>(std::bit_width(1UL * transfer.bytes)),
      transfer.source, transfer.dest, transfer.may_include_waits};
  if (sums_.size() >= kMaxKinds && !sums_.contains(key)) return;
  Sums& sums = sums_[key];
  sums = {sums.count + 1, saturating_sum(sums.time_ns, transfer.time_ns),
          sums.bytes + static_cast<double>(transfer.bytes)};
}

std::vector<GpuUse::Bandwidth> Bandwidths::rows() const {
  constexpr double kMostBytes = 1e18;
  std::vector<const decltype(sums_)::value_type*> entries;
  entries.reserve(sums_.size());
  for (const auto& entry : sums_) entries.push_back(&entry);
  keep_largest(entries, [](const auto* entry) { return entry->second.time_ns; });

  std::vector<GpuUse::Bandwidth> rows;
  for (const auto* entry : entries) {
    const auto& [comm, name, size_class, source, dest, is_bound] = entry->first;
    const Sums& sums = entry->second;
    const NcclRole role = role_of(profile_, name);
    const double members = std::max(profile_.comms[comm].member_count, 1);
    const double bytes = sums.bytes * (role->size_is_a_share ? members : 1);
    const double per_second = ratio(bytes * kSecondNs, static_cast<double>(sums.time_ns));
    GpuUse::Bandwidth row{
        .comm = comm,
        .name = call_text(profile_, name),
        .ranks = source >= 0 ? std::vector{source, dest} : profile_.comms[comm].members,
        .bytes = std::llround(std::min(bytes / static_cast<double>(sums.count), kMostBytes)),
        .count = sums.count,
        .time_ns = sums.time_ns,
        .algorithm_bytes_per_s = per_second,
        .bus_bytes_per_s =
            per_second * (role->passes > 0 ? role->passes * (members - 1) / members : 1),
        .is_lower_bound = is_bound};
    std::set<std::int32_t> nodes;
    for (const std::int32_t rank : row.ranks) nodes.insert(profile_.ranks[rank].node);
    const auto is_named = [&](std::int32_t node) { return !profile_.host(node).empty(); };
    row.nodes = std::ranges::all_of(nodes, is_named) ? std::ssize(nodes) : 0;
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace rankscope::analysis
