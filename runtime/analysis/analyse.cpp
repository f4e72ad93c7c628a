// Reads a profile once, and hands each row to the analyses that need it.
#include <bit>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "runtime/analysis/findings.hpp"
#include "runtime/analysis/gpu_time.hpp"
#include "runtime/analysis/gpu_waits.hpp"

namespace rankscope::analysis {
namespace {

// Counts sizes in classes of up to 16 bytes, 256 bytes, 4 KiB, and so on.
class SizeClasses {
 public:
  void add(std::int64_t bytes, std::int64_t Traffic::SizeClass::*count) {
    if (bytes < 0) return;
    const auto bits = static_cast<std::size_t>(std::bit_width(std::max(bytes, 2L) - 1UL));
    classes_[std::min((bits - 1) / kBitsPerClass, kClasses - 1)].*count += 1;
  }
  [[nodiscard]] std::vector<Traffic::SizeClass> used() const {
    std::vector<Traffic::SizeClass> result;
    for (std::size_t index = 0; index < kClasses; ++index) {
      if (classes_[index].messages + classes_[index].collectives == 0) continue;
      result.push_back(classes_[index]);
      result.back().up_to_bytes = std::int64_t{1} << ((index + 1) * kBitsPerClass);
    }
    return result;
  }

 private:
  static constexpr std::size_t kBitsPerClass = 4, kClasses = 15;
  Traffic::SizeClass classes_[kClasses];
};

// Gives /messages to the waits in step with the timeline.
class MessageFeed {
 public:
  MessageFeed(const Reader& reader, Waits& waits, SizeClasses& sizes)
      : rows_(reader, {.columns = columns(&MessageRow::send_ns, &MessageRow::post_ns,
                                          &MessageRow::recv_ns, &MessageRow::send_track,
                                          &MessageRow::recv_track, &MessageRow::bytes)}),
        waits_(waits),
        sizes_(sizes) {
    refill();
  }

  void deliver_before(std::int64_t time_ns) {
    while (next_ < batch_.size() && due_ns(batch_[next_]) < time_ns) {
      waits_.add_message(batch_[next_]);
      if (++next_ == batch_.size()) refill();
    }
  }

 private:
  // Clock error can put a send after its receive, when the receiver has already moved on.
  static std::int64_t due_ns(const MessageRow& message) {
    return std::min(message.send_ns, message.recv_ns - 1);
  }

  void refill() {
    batch_.clear();
    next_ = 0;
    while (batch_.size() < kBatchRows) {
      const MessageRow* message = rows_.next();
      if (message == nullptr) break;
      batch_.push_back(*message);
      sizes_.add(message->bytes, &Traffic::SizeClass::messages);
    }
    const auto earlier = [](const MessageRow& a, const MessageRow& b) {
      return due_ns(a) < due_ns(b);
    };
    if (!std::is_sorted(batch_.begin(), batch_.end(), earlier)) {
      std::stable_sort(batch_.begin(), batch_.end(), earlier);
    }
  }

  static constexpr std::size_t kBatchRows = 1 << 16;

  Scan<MessageRow> rows_;
  Waits& waits_;
  SizeClasses& sizes_;
  std::vector<MessageRow> batch_;
  std::size_t next_ = 0;
};

class TimelinePass {
 public:
  explicit TimelinePass(const Profile& profile)
      : host(profile),
        waits(profile),
        gpu(profile),
        gpu_waits(profile, waits),

        profile_(profile),
        messages_(profile.reader, waits, sizes) {}

  void run(const Progress& progress) {
    using Row = EventRow;
    Selection selection{.columns = columns(&Row::start_ns, &Row::duration_ns, &Row::track,
                                           &Row::name, &Row::phase, &Row::bytes, &Row::comm,
                                           &Row::sequence, &Row::calls, &Row::flag_bits)};
    if (gpu.has_devices()) {
      for (const std::string& column :
           columns(&Row::correlation, &Row::peer, &Row::tag, &Row::kernel_config))
        selection.columns.push_back(column);
    }
    std::int64_t now_ns = 0;
    Scan<Row> rows(profile_.reader, selection, [&](double share) {
      waits.close_rounds_before(now_ns);
      if (progress) progress(share);
    });
    while (const Row* row = rows.next()) {
      now_ns = row->start_ns;
      Event event{*row, now_ns + std::max<std::int64_t>(row->duration_ns, 0)};
      event.rank = profile_.tracks[event.track].rank;
      if (event.name < 0 || event.rank < 0) continue;
      messages_.deliver_before(now_ns);
      take(event);
    }
    messages_.deliver_before(std::numeric_limits<std::int64_t>::max());
    gpu_waits.finish();
    waits.finish();
  }

  HostTime host;
  Waits waits;
  GpuTime gpu;
  GpuWaits gpu_waits;
  SizeClasses sizes;

 private:
  void take(const Event& event) {
    const Activity kind = profile_.names[event.name].activity;
    if (profile_.tracks[event.track].is_stream) {
      if (kind == Activity::kKernel || kind == Activity::kNccl) gpu_waits.add_kernel(event);
      return gpu.add_stream_event(event);
    }
    if (kind == Activity::kMpi) {
      host.add_mpi_call(event);
      waits.add_mpi_call(event);
    } else if (kind == Activity::kRange) {
      host.add_range(event);
    }
    if (event.sequence >= 0) sizes.add(event.bytes, &Traffic::SizeClass::collectives);
    if (!gpu.has_devices()) return;
    gpu.add_host_event(event);
    gpu_waits.add_host_event(event);
  }

  const Profile& profile_;
  MessageFeed messages_;
};

std::vector<RankSummary> read_ranks(const Profile& profile) {
  std::vector<RankSummary> ranks;
  ranks.reserve(profile.ranks.size());
  for (const Rank& rank : profile.ranks) {
    const Gpu& gpu = profile.gpus[rank.nearest_gpu];
    ranks.push_back({rank, profile.host(rank.node), gpu.pci.empty() ? gpu.uuid : gpu.pci});
    ranks.back().lost_events = std::max<std::int64_t>(rank.lost_events, 0);
  }
  return ranks;
}

std::vector<Note> read_notes(const Profile& profile) {
  std::vector<Note> notes;
  for (const NoteRow& note : read_rows<NoteRow>(profile.reader))
    notes.push_back({note, profile.host(note.node)});
  keep_largest(
      notes,
      [](const Note& note) { return std::size(kSeverities) - severity_of(note.severity).index(); },
      notes.size());
  return notes;
}

// Those of a lost node, and those that the recorder never entered. A rank that `ranks` left out has
// no timeline either, but it has totals.
std::vector<std::int32_t> ranks_without_data(const Profile& profile,
                                             const std::vector<Note>& notes) {
  const bool any_unattached = std::ranges::any_of(
      notes, [](const Note& note) { return note.code == NoteCode("rank-not-attached"); });
  Rows<char> has_totals(profile.ranks.size());
  if (any_unattached) {
    for (Scan<SummaryRow> rows(profile.reader); const SummaryRow* row = rows.next();)
      has_totals[row->rank] = 1;
  }
  std::vector<std::int32_t> ranks;
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    const Rank& row = profile.ranks[rank];
    if (row.node < 0 || (any_unattached && row.traced == 0 && has_totals[rank] == 0))
      ranks.push_back(rank);
  }
  return ranks;
}

Traffic read_traffic(const Profile& profile) {
  Traffic traffic;
  Scan<TrafficRow> rows(profile.reader, {}, [&](double) {
    keep_largest(traffic.pairs,
                 [](const TrafficRow& pair) { return saturating_sum(pair.bytes, 1); });
  });
  while (const TrafficRow* row = rows.next()) {
    TrafficRow& pair = traffic.pairs.emplace_back(*row);
    pair.bytes = std::max(pair.bytes, 0L);
    traffic.count += pair.messages;
    traffic.bytes = saturating_sum(traffic.bytes, pair.bytes);
    if (profile.ranks.has(pair.source) && profile.ranks.has(pair.dest) &&
        profile.ranks[pair.source].node != profile.ranks[pair.dest].node) {
      traffic.between_nodes_bytes = saturating_sum(traffic.between_nodes_bytes, pair.bytes);
    }
  }
  return traffic;
}

void summarise_metrics(const Profile& profile, Report& report) {
  struct Series {
    double last = 0, sum = 0, max = 0, count = 0;
  };

  std::map<std::tuple<int, int, int, int, int>, Series> all;  // by name, then by what was measured
  for (Scan<MetricRow> rows(profile.reader); const MetricRow* row = rows.next();) {
    const double value = row->value;
    if (row->name < 0 || !std::isfinite(value)) continue;
    if (row->rank < 0 && profile.names[row->name].text.starts_with("rank."))
      continue;  // the launcher's
    Series& series = all[{row->name, row->node, row->rank, row->cpu, row->gpu}];
    if (series.count == 0) series.max = value;
    series = {value, series.sum + value, std::max(series.max, value), series.count + 1};
  }
  std::vector<MetricSummary>& metrics = report.metrics;
  std::int32_t previous = -1;
  for (const auto& [key, series] : all) {
    const std::int32_t name = std::get<0>(key);
    const Name& about = profile.names[name];
    if (std::exchange(previous, name) != name)
      metrics.push_back({about.text, about.domain, about.unit, about.metric_kind});
    MetricSummary& metric = metrics.back();
    if (metric.name == "rank.cpu_wait_time") {
      report.ranks[std::get<2>(key)].cpu_wait_ns = std::llround(series.last);
    }
    const bool counter = about.is_counter();
    const double typical = counter ? series.last : series.sum / series.count;
    const double highest = counter ? typical : series.max;
    if (const std::int32_t gpu = std::get<4>(key); gpu >= 0) metric.by_gpu[gpu] = typical;
    metric.max = metric.series == 0 ? highest : std::max(metric.max, highest);
    metric.mean += (typical - metric.mean) / static_cast<double>(++metric.series);
  }
}

void list_waits(const Waits& waits, const Profile& profile, Report& report) {
  const std::vector<Waits::Cause>& causes = waits.causes();
  for (const Waits::Cause& cause : causes) report.ranks[cause.rank].caused_ns += cause.total_ns();
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    report.ranks[rank].waited_ns = waits.waited_by(rank);
  }
  for (const std::size_t index :
       largest_by(causes, [](const Waits::Cause& cause) { return cause.total_ns(); })) {
    const Waits::Cause& cause = causes[index];
    report.waits.push_back({to_string(cause.kind), cause.rank, call_text(profile, cause.name),
                            profile.phase_path(cause.phase), cause.count, waits.chances(cause),
                            cause.direct_ns, cause.indirect_ns});
  }
}

}  // namespace

Report analyse(const Profile& profile, const Progress& progress) {
  const Reader& reader = profile.reader;
  Report report{.file = reader.path(),
                .run = reader.run(),
                .traced_ranks = static_cast<std::int64_t>(profile.traced_ranks),
                .nodes = std::ssize(profile.nodes),
                .events = reader.rows(EventRow::kTable),
                .messages = read_traffic(profile),
                .ranks = read_ranks(profile),
                .notes = read_notes(profile)};
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    report.lost_events += report.ranks[rank].lost_events;
    report.recorded_ns =
        std::max(report.recorded_ns, profile.recorded_ns(rank, profile.ranks[rank].life));
  }

  report.ranks_without_data = ranks_without_data(profile, report.notes);
  summarise_metrics(profile, report);
  for (const auto& [key, value] : read_rows<VariableRow>(reader)) report.environment[key] = value;

  TimelinePass pass(profile);
  pass.run(progress);
  pass.host.finish(report);
  pass.gpu.finish(report);
  if (report.gpu) pass.gpu_waits.describe(*report.gpu);
  report.messages.sizes = pass.sizes.used();
  list_waits(pass.waits, profile, report);

  const Samples samples(profile);
  report.samples = samples.hot_functions();
  explain_ending(profile, pass.host, report);
  if (const std::vector<std::int32_t>& ranks = report.ranks_without_data; !ranks.empty()) {
    report.findings.push_back(
        {.kind = "no-data",
         .text = "There is no data of " + os::format_ranks(ranks) +
                 ", so the balance of the run cannot be judged.",
         .evidence = {"The time that other ranks spent communicating may be waiting "
                      "for it. The notes say why it is missing."},
         .ranks = ranks});
  }
  for (Finding& loss : find_losses({profile, pass.host, pass.waits, samples, report})) {
    report.findings.push_back(std::move(loss));
  }
  return report;
}

}  // namespace rankscope::analysis
