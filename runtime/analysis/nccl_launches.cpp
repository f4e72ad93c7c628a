#include "runtime/analysis/nccl_launches.hpp"

#include <algorithm>

namespace rankscope::analysis {
namespace {

// A launch that is captured into a graph has no kernel to take it away.
constexpr std::size_t kMaxLaunchedBatches = std::size_t{1} << 18;
constexpr std::size_t kMaxGroupedCalls = std::size_t{1} << 16;

}  // namespace

NcclLaunches::NcclLaunches(const Profile& profile)
    : profile_(profile), unlaunched_(profile.processes.size()) {
  is_launch_.reserve(profile.names.size());
  for (const Name& name : profile.names) {
    const bool launches = name.activity == Activity::kCuda &&
                          name.text.find("Launch") != std::string::npos &&
                          name.text.find("Kernel") != std::string::npos;
    is_launch_.push_back(launches ? 1 : 0);
  }
}

void NcclLaunches::add_host_event(const Event& event) {
  if (profile_.names[event.name].activity == Activity::kNccl) return add_call(event);
  if (is_launch_[event.name] != 0 && event.correlation >= 0 && !threads_.empty()) add_launch(event);
}

void NcclLaunches::add_call(const Event& event) {
  const NcclRole role = profile_.names[event.name].nccl;
  const bool has_data = role->kind != NcclRoleInfo::kNoData || event.sequence >= 0;
  const bool ends_group = role == "groupend" || role == "groupsimulateend";
  if (!has_data && !ends_group && role != "groupstart") return;

  Thread& thread = threads_[event.track];
  if (role == "groupstart") ++thread.group_depth;
  if (ends_group) thread.group_depth = std::max(thread.group_depth - 1, 0);
  if (has_data && thread.grouped.size() < kMaxGroupedCalls)
    thread.grouped.push_back({event.name, event.comm,
                              role->kind == NcclRoleInfo::kTransfer ? event.tag : event.sequence,
                              event.peer, event.bytes});
  if (thread.group_depth > 0 || thread.grouped.empty()) return;

  thread.batch = std::make_shared<Batch>(Batch{std::exchange(thread.grouped, {})});
  thread.batch_end_ns = event.end_ns;
  // Each communicator gets a kernel of its own, in an order that the profile does not show.
  const std::vector<Call>& calls = thread.batch->calls;
  if (std::ranges::count(calls, calls[0].comm, &Call::comm) != std::ssize(calls))
    thread.batch.reset();
  unlaunched_[profile_.tracks[event.track].process] = {event.track, thread.batch};
}

void NcclLaunches::add_launch(const Event& event) {
  Unlaunched& unlaunched = unlaunched_[profile_.tracks[event.track].process];
  std::shared_ptr<Batch> batch;
  const auto thread = threads_.find(event.track);
  if (thread != threads_.end() && event.start_ns <= thread->second.batch_end_ns) {
    batch = thread->second.batch;
    if (unlaunched.track == event.track) unlaunched = {};
  } else if (unlaunched.track != event.track && unlaunched.batch && !unlaunched.batch->is_taken) {
    batch = unlaunched.batch;
  }
  if (!batch) return;
  if (launched_.size() >= kMaxLaunchedBatches) launched_.clear();
  launched_[event.correlation] = std::move(batch);
}

std::shared_ptr<NcclLaunches::Batch> NcclLaunches::take(std::int64_t correlation) {
  if (launched_.empty()) return nullptr;
  auto entry = launched_.extract(correlation);
  return entry ? std::move(entry.mapped()) : nullptr;
}

}  // namespace rankscope::analysis
