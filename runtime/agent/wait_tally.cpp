#include "runtime/agent/wait_tally.hpp"

#include <algorithm>

#include "runtime/os/log.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

// Waits count from a little after it begins, when all nodes have begun and the earlier halves of
// their rounds are in. That must still be within the run's start, which is never thinned.
constexpr std::int64_t kLeadNs = kSecondNs, kLeadBytes = 64 << 20;
constexpr std::int64_t kBatchBytes = 64 << 10, kLongestBatchNs = kSecondNs;
// Of one core. Where no CPU is idle, this comes out of a rank's time, and so out of the job's.
constexpr double kLeastCpuShare = 0.02, kMostCpuShare = 0.5;
constexpr std::int64_t kIdlePeriodNs = kSecondNs / 4;
constexpr double kSentBytesPerSecond = 32 << 20;

// Otherwise the spool never sees some of the calls, or the user has asked for the end alone.
bool keeps_whole_run(const options::Settings& settings) {
  return settings.delay_ns == 0 && !settings.duration_ns && !settings.last_ns &&
         settings.capture.trigger == options::Trigger::kNone && settings.ranks.is_all();
}

}  // namespace

void WaitTally::begin() {
  if (tally_ || !keeps_whole_run(config_.settings)) return;
  os::log("the tally of waits begins");
  writer_.flush();
  const std::int64_t now_ns = cut_ns_ = updated_ns_ = wire::clock_ns();
  tally_.emplace(catalog_, config_.has_peers() && !config_.is_first(),
                 catalog_.tracks.empty() ? catalog_.node.start_ns : now_ns + kLeadNs);
  writer_.set_tap(
      [this](std::string_view frames, std::int64_t events) { tally_->add_block(frames, events); });
  credit_bytes_ = kSentBytesPerSecond;
  send_({});
}

void WaitTally::update(std::int64_t now_ns) {
  if (!tally_) {
    if (writer_.safe_bytes_left() < kLeadBytes) begin();
    return;
  }
  if (now_ns - idle_measured_ns_ >= kIdlePeriodNs) {
    idle_measured_ns_ = now_ns;
    cpu_share_ = std::clamp(idle_cpus_->measure(now_ns), kLeastCpuShare, kMostCpuShare);
  }
  const auto passed_ns = static_cast<double>(now_ns - std::exchange(updated_ns_, now_ns));
  cpu_credit_ns_ = std::min(cpu_credit_ns_ + cpu_share_ * passed_ns, cpu_share_ * kSecondNs);
  credit_bytes_ =
      std::min(credit_bytes_ + kSentBytesPerSecond * passed_ns / kSecondNs, kSentBytesPerSecond);
  if (tally_->bytes_since_cut() >= kBatchBytes || now_ns - cut_ns_ >= kLongestBatchNs) cut(now_ns);
}

void WaitTally::cut(std::int64_t now_ns) {
  writer_.flush();
  tally_->cut();
  cut_ns_ = now_ns;
  if (config_.has_peers()) send_({});
}

void WaitTally::receive(int link, std::string parcel) {
  begin();
  if (!tally_) return;
  tally_->add_parcel(link, std::move(parcel));
  if (is_finished_) finish();
}

bool WaitTally::work() {
  if (!tally_ || cpu_credit_ns_ <= 0 || !tally_->has_work()) return false;
  const std::int64_t before_ns = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID);
  tally_->step();
  send();
  cpu_credit_ns_ -= static_cast<double>(wire::clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns);
  return true;
}

void WaitTally::send() {
  Parcels parcels = tally_->take_parcels();
  // The members of a parcel that is dropped stay open, and are counted as missed.
  std::erase_if(parcels, [this](const auto& parcel) {
    if (credit_bytes_ <= 0) return true;
    credit_bytes_ -= static_cast<double>(parcel.second.size());
    return false;
  });
  if (!parcels.empty()) send_(std::move(parcels));
}

void WaitTally::finish() {
  is_finished_ = true;
  if (!tally_) return;
  const std::int64_t now_ns = wire::clock_ns();
  update(now_ns);
  cut(now_ns);
  while (tally_->has_work()) {
    tally_->step();
    send();
  }
}

void WaitTally::publish() {
  if (tally_) tally_->publish(catalog_);
}

}  // namespace rankscope::agent
