// Reads a profile once, and hands each row to the analyses that need it.
#include <bit>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "rankscope/schema.hpp"
#include "runtime/analysis/ending.hpp"
#include "runtime/analysis/findings.hpp"
#include "runtime/analysis/gpu_time.hpp"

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
      : cursor_(reader.scan("messages", {.columns = {"send_ns", "post_ns", "recv_ns", "send_track",
                                                     "recv_track", "bytes"}})),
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
  static std::int64_t due_ns(const Message& message) {
    return std::min(message.send_ns, message.recv_ns - 1);
  }

  void refill() {
    batch_.clear();
    next_ = 0;
    const Table* table = cursor_.next();
    if (table == nullptr) return;
    const auto send_ns = table->int64("send_ns");
    const auto post_ns = table->int64("post_ns");
    const auto recv_ns = table->int64("recv_ns");
    const auto send_track = table->int32("send_track");
    const auto recv_track = table->int32("recv_track");
    for (std::size_t row = 0; row < table->rows(); ++row) {
      batch_.push_back(
          {send_ns[row], post_ns[row], recv_ns[row], send_track[row], recv_track[row]});
    }
    for (const std::int64_t bytes : table->int64("bytes")) {
      sizes_.add(bytes, &Traffic::SizeClass::messages);
    }
    const auto earlier = [](const Message& a, const Message& b) { return due_ns(a) < due_ns(b); };
    if (!std::is_sorted(batch_.begin(), batch_.end(), earlier)) {
      std::stable_sort(batch_.begin(), batch_.end(), earlier);
    }
  }

  Cursor cursor_;
  Waits& waits_;
  SizeClasses& sizes_;
  std::vector<Message> batch_;
  std::size_t next_ = 0;
};

class TimelinePass {
 public:
  TimelinePass(const Reader& reader, const Catalog& catalog)
      : host(catalog),
        waits(catalog),
        gpu(catalog, waits),
        reader_(reader),
        catalog_(catalog),
        messages_(reader, waits, sizes) {}

  void run(const Progress& progress) {
    Selection selection{.columns = {"start_ns", "duration_ns", "track", "name", "phase", "bytes",
                                    "comm", "sequence", "calls", "flag_bits"}};
    if (gpu.has_devices()) selection.columns.emplace_back("correlation");
    Cursor cursor = reader_.scan("timeline", selection);
    while (const Table* batch = cursor.next()) {
      take(*batch);
      waits.close_rounds_before(batch->int64("start_ns").back());
      if (progress) progress(ratio(cursor.rows_read(), cursor.rows_to_read()));
    }
    messages_.deliver_before(std::numeric_limits<std::int64_t>::max());
    waits.finish();
  }

  HostTime host;
  Waits waits;
  GpuTime gpu;
  SizeClasses sizes;

 private:
  void take(const Table& batch) {
    const auto start_ns = batch.int64("start_ns");
    const auto duration_ns = batch.int64("duration_ns");
    const auto bytes = batch.int64("bytes");
    const auto correlation = gpu.has_devices() ? batch.int64("correlation") : decltype(bytes){};
    const auto track = batch.int32("track");
    const auto name = batch.int32("name");
    const auto phase = batch.int32("phase");
    const auto comm = batch.int32("comm");
    const auto sequence = batch.int32("sequence");
    const auto calls = batch.int32("calls");
    const auto flag_bits = batch.int32("flag_bits");
    for (std::size_t row = 0; row < batch.rows(); ++row) {
      if (track[row] < 0 || name[row] < 0 || catalog_.tracks[track[row]].rank < 0) continue;
      messages_.deliver_before(start_ns[row]);
      take({start_ns[row], start_ns[row] + std::max<std::int64_t>(duration_ns[row], 0), bytes[row],
            correlation.empty() ? -1 : correlation[row], catalog_.tracks[track[row]].rank,
            track[row], name[row], phase[row], comm[row], sequence[row], calls[row],
            (flag_bits[row] & schema::kFlagUnfinished) != 0});
    }
  }

  void take(const Event& event) {
    if (catalog_.tracks[event.track].is_stream) return gpu.add_stream_event(event);
    const Category kind = catalog_.names[event.name].kind;
    if (kind == Category::kMpi) {
      host.add_mpi_call(event);
      waits.add_mpi_call(event);
    } else if (kind == Category::kRange) {
      host.add_range(event);
    }
    if (event.sequence >= 0) sizes.add(event.bytes, &Traffic::SizeClass::collectives);
    if (gpu.has_devices()) gpu.add_host_event(event);
  }

  const Reader& reader_;
  const Catalog& catalog_;
  MessageFeed messages_;
};

std::vector<RankSummary> read_ranks(const Reader& reader, const Catalog& catalog) {
  const Table table = reader.read("ranks");
  std::vector<RankSummary> ranks;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const std::int32_t gpu = table.int32("nearest_gpu")[row];
    const std::string label = gpu < 0 ? "" : catalog.gpu_labels[gpu];
    ranks.push_back({.host = catalog.host(table.int32("node")[row]),
                     .cpuset = table.text("cpuset")[row],
                     .numa_set = table.text("numa_set")[row],
                     .bound_by = table.text("bound_by")[row],
                     .gpu = label.substr(0, label.find(' ')),
                     .lost_events = std::max<std::int64_t>(table.int64("lost_events")[row], 0),
                     .exit_code = table.int32("exit_code")[row],
                     .signal = table.int32("signal")[row]});
  }
  return ranks;
}

std::vector<Note> read_notes(const Reader& reader, const Catalog& catalog) {
  const Table table = reader.read("notes");
  std::vector<Note> notes;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    notes.push_back({table.text("severity")[row], table.text("code")[row], table.text("text")[row],
                     table.int32("rank")[row], catalog.host(table.int32("node")[row])});
  }
  const auto weight = [](const Note& note) {
    return note.severity == "error" ? 3 : note.severity == "warning" ? 2 : 1;
  };
  keep_largest(notes, weight, notes.size());
  return notes;
}

Traffic read_traffic(const Reader& reader, const Catalog& catalog) {
  Traffic traffic;
  Cursor cursor = reader.scan("traffic");
  while (const Table* batch = cursor.next()) {
    const auto source = batch->int32("source");
    const auto dest = batch->int32("dest");
    const auto messages = batch->int64("messages");
    const auto bytes = batch->int64("bytes");
    for (std::size_t row = 0; row < batch->rows(); ++row) {
      const Traffic::Pair pair{source[row], dest[row], messages[row], std::max(bytes[row], 0L)};
      traffic.count += pair.messages;
      traffic.bytes = saturating_sum(traffic.bytes, pair.bytes);
      if (catalog.is_rank(pair.source) && catalog.is_rank(pair.dest) &&
          catalog.ranks[pair.source].node != catalog.ranks[pair.dest].node) {
        traffic.between_nodes_bytes = saturating_sum(traffic.between_nodes_bytes, pair.bytes);
      }
      traffic.pairs.push_back(pair);
    }
    keep_largest(traffic.pairs,
                 [](const Traffic::Pair& pair) { return saturating_sum(pair.bytes, 1); });
  }
  return traffic;
}

void summarise_metrics(const Reader& reader, Report& report) {
  struct Series {
    double last = 0, sum = 0, max = 0, count = 0;
  };
  const Table names = reader.read("names", {"text", "domain", "unit", "metric_kind"});
  const auto texts = names.text("text");
  std::map<std::tuple<int, int, int, int, int>, Series> all;  // by name, then by what was measured
  Cursor cursor =
      reader.scan("metrics", {.columns = {"name", "node", "rank", "cpu", "gpu", "value"}});
  while (const Table* batch = cursor.next()) {
    const auto name = batch->int32("name");
    const auto node = batch->int32("node");
    const auto rank = batch->int32("rank");
    const auto cpu = batch->int32("cpu");
    const auto gpu = batch->int32("gpu");
    const auto values = batch->float64("value");
    for (std::size_t row = 0; row < batch->rows(); ++row) {
      const double value = values[row];
      if (name[row] < 0 || !std::isfinite(value)) continue;
      if (rank[row] < 0 && texts[name[row]].starts_with("rank.")) continue;  // the launcher's
      Series& series = all[{name[row], node[row], rank[row], cpu[row], gpu[row]}];
      if (series.count == 0) series.max = value;
      series = {value, series.sum + value, std::max(series.max, value), series.count + 1};
    }
  }
  std::vector<MetricSummary>& metrics = report.metrics;
  std::int32_t previous = -1;
  for (const auto& [key, series] : all) {
    const std::int32_t name = std::get<0>(key);
    if (std::exchange(previous, name) != name) {
      metrics.push_back({texts[name], names.text("domain")[name], names.text("unit")[name],
                         names.text("metric_kind")[name]});
    }
    MetricSummary& metric = metrics.back();
    if (metric.name == "rank.cpu_wait_time") {
      report.ranks[std::get<2>(key)].cpu_wait_ns = std::llround(series.last);
    }
    const bool counter = metric.kind == "counter";
    const double typical = counter ? series.last : series.sum / series.count;
    const double highest = counter ? typical : series.max;
    metric.max = metric.series == 0 ? highest : std::max(metric.max, highest);
    metric.mean += (typical - metric.mean) / static_cast<double>(++metric.series);
  }
}

void list_waits(const Waits& waits, const Catalog& catalog, Report& report) {
  const std::vector<Waits::Cause>& causes = waits.causes();
  for (const Waits::Cause& cause : causes) report.ranks[cause.rank].caused_ns += cause.total_ns();
  for (std::int32_t rank = 0; catalog.is_rank(rank); ++rank) {
    report.ranks[rank].waited_ns = waits.waited_by(rank);
  }
  for (const std::size_t index :
       largest_by(causes, [](const Waits::Cause& cause) { return cause.total_ns(); })) {
    const Waits::Cause& cause = causes[index];
    report.waits.push_back({to_string(cause.kind), cause.rank, catalog.name_text(cause.name),
                            catalog.phase_path(cause.phase), cause.count, waits.chances(cause),
                            cause.direct_ns, cause.indirect_ns});
  }
}

}  // namespace

Report analyse(const Reader& reader, const Progress& progress) {
  const Catalog catalog(reader);
  Report report{.file = reader.path(),
                .run = reader.run(),
                .traced_ranks = static_cast<std::int64_t>(catalog.traced_ranks),
                .nodes = reader.rows("nodes"),
                .events = reader.rows("timeline"),
                .messages = read_traffic(reader, catalog),
                .ranks = read_ranks(reader, catalog),
                .notes = read_notes(reader, catalog)};
  for (std::int32_t rank = 0; catalog.is_rank(rank); ++rank) {
    report.lost_events += report.ranks[rank].lost_events;
    report.recorded_ns =
        std::max(report.recorded_ns, catalog.recorded_ns(rank, catalog.ranks[rank].life));
  }

  summarise_metrics(reader, report);
  const Table variables = reader.read("environment");
  for (std::size_t row = 0; row < variables.rows(); ++row) {
    report.environment[variables.text("key")[row]] = variables.text("value")[row];
  }

  TimelinePass pass(reader, catalog);
  pass.run(progress);
  pass.host.finish(reader, report);
  pass.gpu.finish(report);
  report.messages.sizes = pass.sizes.used();
  list_waits(pass.waits, catalog, report);

  const Samples samples(reader, catalog);
  report.samples = samples.hot_functions();
  explain_ending(reader, catalog, pass.host, report);
  for (Finding& loss : find_losses({catalog, pass.host, pass.waits, samples, report})) {
    report.findings.push_back(std::move(loss));
  }
  return report;
}

}  // namespace rankscope::analysis
