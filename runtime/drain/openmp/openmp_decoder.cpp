#include "runtime/drain/decoder.hpp"

#include <limits>
#include <unordered_map>
#include <vector>

#include "runtime/drain/process.hpp"
#include "runtime/wire/openmp_records.hpp"

namespace rankscope::drain {
namespace {

class OpenMpDecoder final : public Decoder {
 public:
  explicit OpenMpDecoder(Process& process) : process_(process) {}

  bool decode(Track& thread, const RingRecord& record) override {
    if (record.header.kind == wire::openmp::kBegin) {
      process_.mpi_stopwatch() = {record.time_ns};
      return true;
    }
    wire::openmp::EndRecord end{};
    if (record.header.kind != wire::openmp::kEnd || !record.read(end)) return false;
    const std::int64_t start_ns = std::min(process_.to_ns(end.start_ticks), record.time_ns);
    const std::int64_t mpi_ns = std::exchange(process_.mpi_stopwatch(), {}).total_ns;
    const std::string_view tail = record.tail<wire::openmp::EndRecord>();
    work_ticks_.resize(tail.size() / sizeof(std::uint64_t));
    if (work_ticks_.size() < 2) return true;
    std::memcpy(work_ticks_.data(), tail.data(), tail.size());
    const int site = process_.site(end.site);
    add(site, record.time_ns - start_ns, mpi_ns,
        (record.header.flags & wire::openmp::kHadTasks) != 0);
    if (record.time_ns - start_ns < kLongEventNs) return true;
    spool::Event event{
        .start_ns = start_ns,
        .duration_ns = record.time_ns - start_ns,
        .track = thread.index(),
        .name = process_.recording().name(spool::make_name("openmp", "omp parallel")),
        .phase = thread.phase()};
    event.set_site(site);
    process_.emit_uncounted(event);
    return true;
  }

  void pass_ended(std::int64_t /*now_ns*/) override {
    for (const auto& [site, threads] : totals_) {
      for (const RegionRow& times : threads) process_.add(times);
    }
    totals_.clear();
  }

  void process_ended(std::int64_t end_ns) override {
    process_.mpi_stopwatch() = {};
    pass_ended(end_ns);
  }

 private:
  void add(int site, std::int64_t length_ns, std::int64_t mpi_ns, bool had_tasks) {
    const auto work_ns = [&](std::uint64_t ticks) {
      return had_tasks ? length_ns : std::min(process_.length_ns(ticks), length_ns);
    };
    const std::int64_t busiest_ns = work_ns(std::ranges::max(work_ticks_));
    std::vector<RegionRow>& threads = totals_[site];
    for (int thread = static_cast<int>(threads.size()); thread < std::ssize(work_ticks_); ++thread)
      threads.push_back({.site = site, .thread = thread});
    for (std::size_t thread = 0; thread < work_ticks_.size(); ++thread) {
      RegionRow& sums = threads[thread];
      ++sums.calls;
      Process::add(sums.total_ns, length_ns);
      Process::add(sums.work_ns, work_ns(work_ticks_[thread]));
      Process::add(sums.busiest_ns, busiest_ns);
    }
    Process::add(threads[0].mpi_ns, std::clamp<std::int64_t>(mpi_ns, 0, length_ns));
  }

  Process& process_;
  std::vector<std::uint64_t> work_ticks_;
  std::unordered_map<int, std::vector<RegionRow>> totals_;  // of this pass, by site
};

}  // namespace

std::unique_ptr<Decoder> make_openmp_decoder(Process& process) {
  return std::make_unique<OpenMpDecoder>(process);
}

}  // namespace rankscope::drain
