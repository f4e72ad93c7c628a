#include "runtime/matching/nccl_launches.hpp"

#include <algorithm>
#include <utility>

namespace rankscope::matching {
namespace {

// A launch that is captured into a graph has no kernel to take it away.
constexpr std::size_t kMaxBatches = std::size_t{1} << 18;
constexpr std::size_t kMaxGroupedCalls = std::size_t{1} << 16;
// How many batches other threads may queue while one thread is in its call.
constexpr std::ptrdiff_t kMostOvertaking = 64;

}  // namespace

bool NcclLaunches::is_launch(std::string_view name) {
  return name.find("Launch") != std::string_view::npos &&
         name.find("Kernel") != std::string_view::npos;
}

void NcclLaunches::add_call(const Place& place, NcclRole role, const Call& call) {
  const bool has_data = role->kind != NcclRoleInfo::kNoData || call.sequence >= 0;
  const bool ends_group = role == "groupend" || role == "groupsimulateend";
  if (!has_data && !ends_group && role != "groupstart") return;

  Group& group = groups_[place.track];
  if (role == "groupstart") ++group.depth;
  if (ends_group) group.depth = std::max(group.depth - 1, 0);
  if (has_data && group.calls.size() < kMaxGroupedCalls) group.calls.push_back(call);
  if (group.depth == 0 && !group.calls.empty()) queue(place, std::exchange(group.calls, {}));
}

void NcclLaunches::queue(const Place& place, std::vector<Call> calls) {
  std::deque<Queued>& queued = queued_[place.process];
  const auto is_spent = [&](const Queued& oldest) {
    return queued.size() > lag_ || queued_count_ >= kMaxBatches ||
           (oldest.batch && oldest.batch->is_taken && std::ssize(queued) > kMostOvertaking);
  };
  for (; !queued.empty() && is_spent(queued.front()); --queued_count_) queued.pop_front();
  // Each communicator gets a kernel of its own, in an order that the profile does not show.
  const bool is_mixed = std::ranges::count(calls, calls[0].comm, &Call::comm) != std::ssize(calls);
  queued.push_back({place, is_mixed ? nullptr : std::make_shared<Batch>(Batch{std::move(calls)})});
  ++queued_count_;
}

void NcclLaunches::add_launch(const Place& place, std::int64_t correlation) {
  const auto found = queued_.find(place.process);
  if (found == queued_.end() || correlation < 0) return;
  std::deque<Queued>& queued = found->second;
  const auto newest = std::make_reverse_iterator(std::ranges::upper_bound(
      queued, place.start_ns, {}, [](const Queued& it) { return it.place.start_ns; }));
  if (newest == queued.rend()) return;
  const auto oldest = newest + std::min(kMostOvertaking, queued.rend() - newest);
  const auto own =
      std::find_if(newest, oldest, [&](const Queued& it) { return it.place.track == place.track; });

  std::shared_ptr<Batch> batch;
  if (own != oldest && place.start_ns <= own->place.end_ns) {
    batch = own->batch;
    own->is_launched = true;
  } else if (own != newest && !newest->is_launched && newest->batch && !newest->batch->is_taken) {
    // A communicator that does not block launches from a thread of NCCL's, before the next call.
    batch = newest->batch;
  }
  if (!batch) return;
  if (launched_.size() >= kMaxBatches) launched_.clear();
  launched_[correlation] = std::move(batch);
}

std::shared_ptr<NcclLaunches::Batch> NcclLaunches::take(std::int64_t correlation) {
  if (launched_.empty()) return nullptr;
  auto entry = launched_.extract(correlation);
  return entry ? std::move(entry.mapped()) : nullptr;
}

}  // namespace rankscope::matching
