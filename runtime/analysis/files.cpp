#include "runtime/analysis/files.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kSmallBytes = 1024, kManyCalls = 10'000, kManyFiles = 200;

bool is_read(std::string_view call) { return call == "read" || call == "fread"; }
bool is_write(std::string_view call) { return call == "write" || call == "fwrite"; }
bool is_open(std::string_view call) { return call == "open" || call == "fopen"; }

class IoFinder {
 public:
  IoFinder(const Measurements& measured, Findings& findings)
      : measured_(measured),
        io_(*measured.report.io),
        findings_(findings),
        budget_{1.0 * std::ssize(io_.ranks), measured.report.run.wall_ns} {}

  void find_one_writer(const Workloads& workloads) {
    constexpr double kNearlyAll = 0.9;
    const auto writer = std::ranges::max_element(io_.ranks, {}, &IoUse::Rank::written_bytes);
    const auto rank = static_cast<std::int32_t>(writer - io_.ranks.begin());
    double all_bytes = 0;
    for (const IoUse::Rank& each : io_.ranks) all_bytes += each.written_bytes;
    const std::int64_t others = std::ssize(io_.ranks) - 1;
    const std::int64_t cost_ns = std::min(measured_.report.ranks[rank].caused_ns,
                                          std::min(writer->writing_ns, budget_.time_ns) * others);
    if (ratio(writer->written_bytes, all_bytes) < kNearlyAll ||
        !findings_.matters(cost_ns, budget_, kWithOneCause))
      return;
    Loss& loss = findings_.add("io-one-writer", cost_ns, budget_);
    loss.ranks = {rank};
    loss.text = fmt::format(
        "Rank {} does {} of the writing, {} in {}, while the others wait {} in all ({} of the run)",
        rank, os::format_percent(ratio(writer->written_bytes, all_bytes)),
        os::format_bytes(writer->written_bytes), os::format_duration(writer->writing_ns),
        os::format_duration(cost_ns), os::format_percent(loss.share));
    explain_slowness(measured_, workloads, loss, writer->writing_ns);
    loss.evidence.emplace_back(
        "Let every rank write its own part, or write while the others go on.");
  }

  void find_small_calls() {
    std::int64_t cost_ns = 0;
    std::int64_t calls = 0;
    for (const IoUse::File& file : io_.files) {
      cost_ns = saturating_sum(cost_ns, file.small_ns);
      calls = saturating_sum(calls, file.small_calls);
    }
    if (calls < kManyCalls || !findings_.matters(cost_ns, budget_, kWithOneCause)) return;
    const IoUse::File& worst = *std::ranges::max_element(io_.files, {}, &IoUse::File::small_ns);
    Loss& loss = findings_.add("io-small-calls", cost_ns, budget_);
    loss.name = worst.path;
    loss.text = fmt::format(
        "{} reads and writes of under {} take {} in all ({} of the run), most of all on {}.",
        os::format_count(calls), os::format_bytes(kSmallBytes), os::format_duration(cost_ns),
        os::format_percent(loss.share), brief(worst.path));
    loss.evidence = {fmt::format(
        "Each is a system call, and moves {} on average there. Gather them in a buffer.",
        os::format_bytes(worst.small_bytes / std::max(worst.small_calls, 1L)))};
  }

  void find_shared_files() {
    const Common& common = io_.common;
    if (io_.ranks.size() < 2 || common.files < kManyFiles ||
        !findings_.matters(common.time_ns, budget_, kWithOneCause))
      return;
    Loss& loss = findings_.add("io-same-files", common.time_ns, budget_);
    loss.text =
        fmt::format("Every rank opens and reads the same {}, which takes each {} ({} of the run).",
                    os::counted(common.files, "small file"),
                    os::format_duration(std::llround(common.time_ns / budget_.count)),
                    os::format_percent(loss.share));
    loss.evidence = {
        "That is usual as a program starts. Put them in a container image or on local disks, or "
        "let one rank read them."};
  }

 private:
  using Common = IoUse::Common;

  const Measurements& measured_;
  const IoUse& io_;
  Findings& findings_;
  Budget budget_;
};

}  // namespace

// The rows come by rank, and then by file.
std::optional<IoUse> measure_io(const Profile& profile, std::size_t ranks) {
  constexpr std::int64_t kSmallFileBytes = 4 << 20;
  if (profile.reader.rows(IoRow::kTable) == 0 || profile.ranks.size() == 0) return std::nullopt;
  struct Sums {
    IoUse::File file;
    SpreadBuilder time;
    std::int64_t total_ns = 0;
  };
  std::map<std::int32_t, Sums> files;
  IoUse io{.ranks = std::vector<IoUse::Rank>(profile.ranks.size())};
  IoRow last;
  const auto add = [](std::int64_t& sum, std::int64_t more) {
    sum = saturating_sum(sum, std::max(more, 0L));
  };
  const auto end_file = [&] {
    if (last.rank < 0) return;
    ++files[last.file].file.ranks;
    files[last.file].time.add(last.rank, last.total_ns);
  };
  for (Scan<IoRow> rows(profile.reader); const IoRow* row = rows.next();) {
    if (row->rank < 0 || row->file < 0) continue;
    if (row->rank != last.rank || row->file != last.file) {
      end_file();
      last = {row->rank, row->file};
    }
    const std::string_view call = profile.names[row->name].text;
    Sums& sums = files[row->file];
    IoUse::Rank& rank = io.ranks[row->rank];
    for (std::int64_t* sum : {&last.total_ns, &sums.total_ns, &rank.time_ns})
      add(*sum, row->total_ns);
    add(sums.file.calls, row->calls);
    add(sums.file.opens, is_open(call) ? row->calls : 0);
    for (std::int64_t* sum : {&sums.file.read_bytes, &rank.read_bytes})
      add(*sum, is_read(call) ? row->bytes : 0);
    for (std::int64_t* sum : {&sums.file.written_bytes, &rank.written_bytes})
      add(*sum, is_write(call) ? row->bytes : 0);
    if (is_write(call) || call == "fsync" || call == "fflush" || call == "fclose")
      add(rank.writing_ns, row->total_ns);
    // A terminal or a named pipe that is slow to answer is not mended by a buffer.
    if ((call == "read" || call == "write") && row->calls > 100 &&
        row->bytes / row->calls < kSmallBytes && row->max_ns < row->total_ns / 2) {
      add(sums.file.small_calls, row->calls);
      add(sums.file.small_bytes, row->bytes);
      add(sums.file.small_ns, row->total_ns);
    }
  }
  end_file();
  for (auto& [name, sums] : files) {
    IoUse::File& file = io.files.emplace_back(std::move(sums.file));
    file.path = profile.names[name].text;
    file.time = sums.time.over(ranks);
    if (file.ranks < static_cast<std::int64_t>(ranks) || file.written_bytes > 0 ||
        file.read_bytes / file.ranks > kSmallFileBytes)
      continue;
    ++io.common.files;
    add(io.common.time_ns, sums.total_ns);
  }
  io.file_count = std::ssize(io.files);
  keep_largest(io.files, [](const IoUse::File& file) {
    return saturating_sum(std::max(file.time.mean_ns, 0L), 1);
  });
  return io;
}

void find_io_losses(const Measurements& measured, const Workloads& workloads, Findings& findings) {
  if (!measured.report.io) return;
  IoFinder finder(measured, findings);
  finder.find_one_writer(workloads);
  finder.find_small_calls();
  finder.find_shared_files();
}

}  // namespace rankscope::analysis
