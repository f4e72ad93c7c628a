#include "runtime/merge/merge.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "hdf5io/write/read_back.hpp"
#include "runtime/merge/distributed_sort.hpp"
#include "runtime/merge/large_tables.hpp"
#include "runtime/merge/output.hpp"
#include "runtime/merge/run_attributes.hpp"
#include "runtime/merge/tables.hpp"
#include "runtime/os/format.hpp"
#include "runtime/spool/archive.hpp"
#include "runtime/spool/reader.hpp"

namespace rankscope::merge {
namespace {

namespace fs = std::filesystem;
using spool::pack;
using spool::unpack;

// From writer 0, to one writer: do this with one of your partitions.
struct Order {
  enum Kind : std::int32_t { kDone, kSendCatalog, kKeepMapping };
  std::int32_t kind = kDone;
  std::size_t partition = 0;
  Mapping mapping;
};

void fields(auto& io, Order& it) { io(it.kind, it.partition, it.mapping); }

// From writer 0, to all.
struct Plan {
  std::string temporary;
  std::int64_t memory = 0, node_count = 0, events = 0;
  std::vector<CommMemberRow> members;
};

void fields(auto& io, Plan& it) {
  io(it.temporary, it.memory, it.node_count, it.events, it.members);
}

class Merge {
 public:
  Merge(WriterGroup& group, Console& console, const Request& request)
      : group_(group), console_(console), request_(request) {}

  void run(const std::function<void(const std::string&)>& on_temporary) {
    find_partitions();
    survey_parts();
    group_.leads() ? unify_catalogs() : follow_orders();
    group_.agree();
    const Plan plan = share_plan();
    on_temporary(plan.temporary);
    on_leader([&] {
      prepare_output(output_, plan.temporary, most_hdf5_writers(group_, plan.events), plan.events);
    });
    const Written written = write_large_tables(group_, console_, workload(plan));
    on_leader([&] {
      note_gap(written);
      note_losses(written);
      write_small_tables(plan.temporary, written);
    });
    // Those that wrote it, and so can reach it. Each has its own node's cache to empty.
    const int share = Receivers{written.writers}.mine(group_);
    group_.together([&] {
      if (share >= 0) sync_file(plan.temporary);
    });
    group_.together([&] {
      if (share >= 0) write::read_back(plan.temporary, share, written.writers);
    });
    on_leader([&] {
      const auto bytes = static_cast<std::int64_t>(fs::file_size(plan.temporary));
      publish(plan.temporary, output_);
      unlink(spool::temporary_path(output_, overview_.run.key)
                 .c_str());  // left by a run that was killed
      console_.report_written({closing_lines(written, bytes), overview_.partial});
    });
    if (!group_.leads()) console_.report_written({});
  }

 private:
  void on_leader(const std::function<void()>& work) {
    group_.together([&] {
      if (group_.leads()) work();
    });
  }

  void find_partitions() {
    if (request_.partition) {
      partitions_ = {*request_.partition};
      return;
    }
    std::string parts;
    on_leader([&] { parts = pack(find_parts(request_.places)); });
    group_.broadcast(parts);
    partitions_ = partitions_of(unpack<std::vector<FoundPart>>(parts), group_.me(), group_.size());
  }

  void survey_parts() {
    std::vector<PartHeader> mine;
    group_.together([&] {
      for (const Partition& partition : partitions_) {
        mine.push_back(read_header(partition));
        console_.progress(0);
      }
    });
    const std::vector<std::string> gathered = group_.gather(pack(mine));
    on_leader([&] {
      std::vector<std::vector<PartHeader>> headers;
      headers.reserve(gathered.size());
      for (const std::string& bytes : gathered) {
        headers.push_back(unpack<std::vector<PartHeader>>(bytes));
      }
      overview_ = make_overview(headers, notes_);
      choose_output();
    });
  }

  void choose_output() {
    const fs::path meant = overview_.run.output;
    fs::path output = request_.output.empty() ? meant : fs::path(request_.output);
    if (output.empty()) throw std::runtime_error("the parts name no output: give one with -o");
    std::error_code ignored;
    if (!output.has_filename() || fs::is_directory(output, ignored)) {
      output /= meant.has_filename() ? meant.filename() : "profile.h5";
    }
    shown_as_ = request_.shown_as.empty() ? output.string() : request_.shown_as;
    output_ = fs::absolute(output);
  }

  // Totals can be as many as ranks times names, so they go through the sort instead.
  spool::Catalog catalog_of(std::size_t partition) {
    spool::Catalog catalog;
    group_.attempt(
        [&] { catalog = spool::read_checkpoint(partitions_.at(partition).folder).catalog; });
    catalog.totals = std::vector<SummaryRow>();
    catalog.traffic = std::vector<TrafficRow>();
    return catalog;
  }

  // One catalog at a time, so that only what is distinct in them stays in memory.
  void unify_catalogs() {
    for (const Overview::Part& part : overview_.parts) {
      const auto [leader, partition] = part.readers.front();
      if (leader != 0) group_.send(leader, pack(Order{Order::kSendCatalog, partition}));
      const spool::Catalog catalog = leader == 0
                                         ? catalog_of(partition)
                                         : spool::unpack<spool::Catalog>(group_.receive(leader));
      Order order{Order::kKeepMapping};
      group_.attempt([&] {
        order.mapping = tables_.add(catalog);
        attributes_.add(catalog);
      });
      for (const Overview::Reader& reader : part.readers) {
        order.partition = reader.partition;
        reader.writer == 0 ? keep(order) : group_.send(reader.writer, pack(order));
      }
      console_.progress(0);
    }
    for (int writer = 1; writer < group_.size(); ++writer) group_.send(writer, pack(Order{}));
  }

  void follow_orders() {
    while (true) {
      const auto order = unpack<Order>(group_.receive(0));
      if (order.kind == Order::kDone) return;
      order.kind == Order::kKeepMapping ? keep(order)
                                        : group_.send(0, spool::pack(catalog_of(order.partition)));
    }
  }

  void keep(const Order& order) {
    mapped_.push_back({partitions_.at(order.partition), order.mapping});
  }

  Plan share_plan() {
    std::string plan;
    if (group_.leads()) {
      // The agents know their name, to clear up after a killed writer. A merge by hand avoids it.
      const std::string key = overview_.run.key;
      const fs::path temporary = spool::temporary_path(
          output_, console_.has_agent() ? key : fmt::format("{}-{}", key, getpid()));
      plan =
          pack(Plan{temporary, 0, std::ssize(overview_.parts), overview_.events, tables_.finish()});
    }
    group_.broadcast(plan);
    Plan shared = unpack<Plan>(plan);
    // Slices are the same size everywhere, so they must fit the writer that has the least.
    shared.memory = request_.memory;
    group_.keep_least(std::span(&shared.memory, 1));
    return shared;
  }

  Workload workload(const Plan& plan) {
    // A node's own disk is best. /tmp comes last, since it is often memory.
    std::vector<fs::path> scratch = {fs::path(plan.temporary).parent_path()};
    if (request_.partition) scratch.insert(scratch.begin(), request_.partition->folder);
    std::error_code error;
    if (const fs::path folder = fs::temp_directory_path(error); !error)
      scratch.push_back(fs::absolute(folder));
    return {plan.temporary,     scratch,     plan.memory, plan.node_count, plan.events,
            std::move(mapped_), plan.members};
  }

  void note_gap(const Written& written) {
    const Cut& cut = overview_.cut;
    if (!cut.has_gap()) return;
    std::int64_t events = written.events_in_gap;
    std::string cause;
    for (const Overview::Part& part : overview_.parts) {
      events = plausible(events + plausible(part.node.gap.events));
      if (cause.empty() && !part.node.gap.cause.empty())
        cause = fmt::format("the spool on {} {}", part.node.hostname, part.node.gap.cause);
    }
    const std::int64_t excerpts = std::ssize(cut.gaps) - 1;
    const bool has_all_waits = check_tally();
    notes_.add(spool::make_note(
        "max-size-reached",
        fmt::format("{}, so the timeline lacks {}, from {} to {}{}; totals, traffic{} and pending "
                    "calls cover the whole run",
                    cause, os::counted(events, "event"),
                    os::format_duration(std::max<std::int64_t>(cut.gaps.front().start_ns, 0)),
                    os::format_duration(cut.gaps.back().end_ns),
                    excerpts > 0 ? " but for " + os::counted(excerpts, "excerpt") : "",
                    has_all_waits ? ", waits" : "")));
  }

  // Whether /waits has all that the gaps lack. If it has only some, a note says so.
  bool check_tally() {
    std::int64_t missed = 0;
    std::int64_t from_ns = 0;
    bool has_tally = false;
    for (const Overview::Part& part : overview_.parts) {
      const spool::Node& node = part.node;
      has_tally = has_tally || node.waits_from_ns != kNone;
      missed = plausible(missed + std::max<std::int64_t>(plausible(node.waits_missed), 0));
      from_ns = std::max(from_ns, node.waits_from_ns == kNone
                                      ? overview_.wall_ns
                                      : Clock(node.bursts, overview_.zero_ns)(node.waits_from_ns));
    }
    const bool began_late =
        from_ns > std::max<std::int64_t>(overview_.cut.gaps.front().start_ns, 0);
    if (!has_tally || (missed == 0 && !began_late)) return has_tally;
    notes_.add(spool::make_note(
        "waits-missed",
        "the whole run's waits are a lower bound: " +
            (missed > 0
                 ? os::counted(missed, "event") + " could not be read in time or matched"
                 : "the agents began to count them only at " + os::format_duration(from_ns))));
    return false;
  }

  void note_losses(const Written& written) {
    for (int node = 0; node < std::ssize(overview_.parts); ++node) {
      const Overview::Part& part = overview_.parts[node];
      const std::int64_t lost = part.rows - written.rows_understood[node];
      if (lost <= 0) continue;
      overview_.partial = true;
      notes_.add(spool::make_note(
                     "spool-damaged",
                     fmt::format("{} of {} could not be read: its spool is torn, or newer than its "
                                 "catalog",
                                 os::counted(lost, "event"), part.node.hostname)),
                 node);
    }
    overview_.partial = overview_.partial || tables_.partial();
    if (written.unmatched_sends + written.unmatched_receives == 0) return;
    NoteRow note = spool::make_note(
        "messages-unmatched",
        fmt::format("/messages leaves out {} and {} whose other end {}",
                    os::counted(written.unmatched_sends, "send"),
                    os::counted(written.unmatched_receives, "receive"),
                    tables_.windowed() ? "is outside the window or the chosen ranks"
                                       : "never completed or was not recorded"));
    if (tables_.windowed() || overview_.outcome == Outcome("running"))
      note.severity = Severity("info").text();
    notes_.add(note);
  }

  void write_small_tables(const std::string& path, const Written& written) {
    for (const TimelineIndexRow& block : written.index) rows_.add(block);
    for (const auto& [key, value] : overview_.run.environment)
      rows_.add(VariableRow{.key = key, .value = value});
    notes_.add_to(rows_);
    write::SerialFile file(path);
    file.write(rows_);
    attributes_.write_to(file, overview_);
    h5::write_attribute(file.root(), "status",
                        (overview_.partial ? Status("partial") : Status("complete"))->key);
    h5::write_attribute(file.root(), "epoch_unix_ns", overview_.epoch_unix_ns);
    h5::write_attribute(file.root(), "writers", written.writers);
    h5::write_attribute(file.root(), "transport", transport());
    h5::write_attribute(file.root(), "windowed", tables_.windowed() ? 1 : 0);
    file.close();
  }

  std::vector<std::string> closing_lines(const Written& written, std::int64_t bytes) {
    std::string line = fmt::format("wrote {} ({}, {}, {}, {})", shown_as_,
                                   os::counted(tables_.rank_count(), "rank"),
                                   os::counted(std::ssize(overview_.parts), "node"),
                                   os::counted(written.events, "event"), os::format_bytes(bytes));
    if (overview_.partial) line += "; the profile is partial";
    if (overview_.outcome != Outcome("ok")) line += "; outcome: " + overview_.outcome;
    std::vector<std::string> lines = notes_.lines();
    if (const std::string moves = tables_.moves(); !moves.empty())
      lines.insert(lines.begin(), moves);
    lines.insert(lines.begin(), line);
    if (!console_.has_agent() && !request_.parts_are_temporary && !overview_.partial)
      lines.emplace_back("the parts are no longer needed, and can be deleted");
    return lines;
  }

  WriterGroup& group_;
  Console& console_;
  const Request& request_;
  std::vector<Partition> partitions_;
  std::vector<MappedPartition> mapped_;

  // On writer 0 only.
  Notes notes_;
  Overview overview_;
  write::BatchSet rows_;
  Tables tables_{overview_, notes_, rows_};
  RunAttributes attributes_;
  fs::path output_;
  std::string shown_as_;
};

}  // namespace

void merge(WriterGroup& group, Console& console, const Request& request,
           const std::function<void(const std::string&)>& on_temporary) {
  Merge(group, console, request).run(on_temporary);
}

}  // namespace rankscope::merge
