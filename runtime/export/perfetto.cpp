// Perfetto's native format: a stream of TracePacket messages that hold track events.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <set>

#include "runtime/export/replay.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::exporting {
namespace {

using protozero::pbf_writer;

// Field numbers and values of perfetto_trace.proto.
constexpr unsigned kTracePacket = 1;
namespace packet {
constexpr unsigned kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kInternedData = 12,
                   kSequenceFlags = 13, kTrackDescriptor = 60;
constexpr unsigned kStateCleared = 1, kNeedsState = 2;
}  // namespace packet
namespace descriptor {
constexpr unsigned kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParentUuid = 5, kCounter = 8;
constexpr unsigned kPid = 1, kCommandLine = 2, kProcessName = 6;
constexpr unsigned kTid = 2, kThreadName = 5;
constexpr unsigned kUnitName = 6;
}  // namespace descriptor
namespace event {
constexpr unsigned kCategoryIids = 3, kAnnotations = 4, kType = 9, kNameIid = 10, kTrackUuid = 11,
                   kDoubleCounterValue = 44, kFlowIds = 47;
constexpr int kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4;
}  // namespace event
namespace annotation {
constexpr unsigned kNameIid = 1, kInt = 4, kDouble = 5, kStringIid = 17;
}
namespace interned {
constexpr unsigned kCategories = 1, kEventNames = 2, kAnnotationNames = 3, kAnnotationStrings = 29;
constexpr unsigned kIid = 1, kText = 2;
}  // namespace interned

// Messages and launches share one space of flow ids.
constexpr std::uint64_t kMessageFlow = std::uint64_t{1} << 63U;

class Packet {
 public:
  explicit Packet(OutputFile& file, unsigned flags = packet::kNeedsState)
      : trace_((file.drain(), file.buffer())), fields_(trace_, kTracePacket) {
    fields_.add_uint32(packet::kSequenceId, 1);
    fields_.add_uint32(packet::kSequenceFlags, flags);
  }
  pbf_writer open(unsigned field) { return {fields_, field}; }
  pbf_writer open_event(std::int64_t time_ns, int type, std::uint64_t track) {
    fields_.add_uint64(packet::kTimestamp, time_ns);
    pbf_writer fields = open(packet::kTrackEvent);
    fields.add_enum(event::kType, type);
    fields.add_uint64(event::kTrackUuid, track);
    return fields;
  }

 private:
  pbf_writer trace_, fields_;
};

class PerfettoWriter final : public Player {
 public:
  PerfettoWriter(const Profile& profile, OutputFile& file)
      : profile_(profile),
        file_(file),
        configs_(read_rows<KernelConfigRow>(profile.reader)),
        processes_(profile.processes.size()),
        node_tracks_(profile.nodes.size()),
        names_(profile.names.size()),
        phases_(profile.phases.size()) {
    Packet(file_, packet::kStateCleared);
  }

  Lane open_lane(std::int32_t row, std::size_t ordinal) override {
    const model::Track& track = profile_.tracks[row];
    const Process process = process_of(track.process);
    const std::string label = track_label(profile_, row);
    if (ordinal > 0) return add_track(process.uuid, fmt::format("{} ({})", label, ordinal + 1));
    if (track.is_stream) return add_track(process.uuid, label);
    const bool is_main = track.id == profile_.processes[track.process].pid &&
                         main_threads_.insert(process.pid).second;
    Packet packet(file_);
    pbf_writer fields = open_descriptor(packet);
    pbf_writer thread(fields, descriptor::kThread);
    thread.add_int32(descriptor::kPid, process.pid);
    thread.add_int32(descriptor::kTid, is_main ? process.pid : unique_id(track.id));
    thread.add_string(descriptor::kThreadName, os::printable(label));
    return last_uuid_;
  }

  void enter(Lane lane, const PlayedEvent& row) override {
    const Name name = name_of(row.name);
    describe(row, name);
    const bool has_flow = name.has_flows && row.correlation > 0;
    write_slice(row.start_ns, event::kBegin, lane, name, has_flow ? row.correlation : 0);
  }

  void leave(Lane lane, const PlayedEvent& row) override {
    Packet(file_).open_event(row.end_ns, event::kEnd, lane);
  }

  // Arrows join instants, since an arrow to a call ends where the call starts, which for a late
  // sender is before the message was sent.
  void message(Lane lane, const Endpoint& end) override {
    const Name name{intern(interned::kEventNames, end.is_send != 0 ? "send" : "receive"),
                    intern(interned::kCategories, "message")};
    note_envelope(end.bytes, end.peer, end.tag, end.comm);
    write_slice(end.time_ns, event::kInstant, lane, name, kMessageFlow | end.message);
  }

  void counter(const MetricRow& sample) {
    const Series series = Series::of(sample);
    std::uint64_t& track = counters_[series];
    if (track == 0) {
      const std::int32_t process = profile_.ranks[series.rank].first_process;
      const std::uint64_t parent = process >= 0 ? process_of(process).uuid : node_of(series.node);
      track = add_track(parent, series_label(profile_, series), &profile_.names[series.name].unit);
    }
    Packet(file_)
        .open_event(sample.time_ns, event::kCounter, track)
        .add_double(event::kDoubleCounterValue, sample.value);
  }

  void critical(const PathSlice& slice, const Selection& selection) {
    const std::int64_t start_ns = std::max(slice.time.start_ns, selection.from_ns);
    const std::int64_t end_ns = std::min(slice.time.end_ns, selection.to_ns);
    const bool is_chosen =
        selection.ranks.empty() || std::ranges::binary_search(selection.ranks, slice.rank);
    if (start_ns >= end_ns || !is_chosen) return;
    if (path_track_ == 0) path_track_ = add_track(0, "Critical path");
    const Name name{
        intern(interned::kEventNames, fmt::format("rank {}: {}", slice.rank, slice.label)),
        intern(interned::kCategories, "critical_path")};
    note("rank", slice.rank);
    if (!slice.phase.empty()) note("phase", slice.phase);
    write_slice(start_ns, event::kBegin, path_track_, name, 0);
    Packet(file_).open_event(end_ns, event::kEnd, path_track_);
  }

 private:
  struct Process {
    std::uint64_t uuid = 0;
    std::int32_t pid = 0;
  };
  struct Name {
    std::uint64_t text = 0, category = 0, domain = 0;
    bool has_flows = false;
  };
  struct Note {
    std::uint64_t name;
    unsigned field;
    std::int64_t integer;
    double real;
  };

  // Perfetto knows one machine, while ids repeat across nodes.
  std::int32_t unique_id(std::int64_t wanted) {
    constexpr std::int32_t kAboveLinuxIds = 10'000'000;
    const auto id = static_cast<std::int32_t>(wanted);
    if (wanted > 0 && wanted < kAboveLinuxIds && ids_.insert(id).second) return id;
    return kAboveLinuxIds + ++replaced_ids_;
  }

  pbf_writer open_descriptor(Packet& packet) {
    pbf_writer fields = packet.open(packet::kTrackDescriptor);
    fields.add_uint64(descriptor::kUuid, ++last_uuid_);
    return fields;
  }

  std::uint64_t add_track(std::uint64_t parent, const std::string& name,
                          const std::string* counter_unit = nullptr) {
    Packet packet(file_);
    pbf_writer fields = open_descriptor(packet);
    fields.add_string(descriptor::kName, os::printable(name));
    if (parent != 0) fields.add_uint64(descriptor::kParentUuid, parent);
    if (counter_unit != nullptr) {
      pbf_writer(fields, descriptor::kCounter)
          .add_string(descriptor::kUnitName, os::printable(*counter_unit));
    }
    return last_uuid_;
  }

  Process process_of(std::int32_t row) {
    if (processes_[row].uuid != 0) return processes_[row];
    const ProcessRow& process = profile_.processes[row];
    Packet packet(file_);
    pbf_writer outer = open_descriptor(packet);
    processes_[row] = {last_uuid_, unique_id(process.pid)};
    pbf_writer fields(outer, descriptor::kProcess);
    fields.add_int32(descriptor::kPid, processes_[row].pid);
    fields.add_string(descriptor::kCommandLine, os::printable(process.command));
    fields.add_string(descriptor::kProcessName, os::printable(process_label(profile_, row)));
    return processes_[row];
  }

  std::uint64_t node_of(std::int32_t node) {
    if (node_tracks_[node] == 0) node_tracks_[node] = add_track(0, profile_.nodes[node].hostname);
    return node_tracks_[node];
  }

  std::uint64_t intern(unsigned kind, std::string_view text) {
    auto& known = interned_[kind];
    if (const auto found = known.find(text); found != known.end()) return found->second;
    const std::uint64_t iid = known.size() + 1;
    known.emplace(text, iid);
    Packet packet(file_);
    pbf_writer data = packet.open(packet::kInternedData);
    pbf_writer entry(data, kind);
    entry.add_uint64(interned::kIid, iid);
    entry.add_string(interned::kText, os::printable(text));
    return iid;
  }

  Name name_of(std::int32_t row) {
    if (names_[row].text == 0) {
      const model::Name& name = profile_.names[row];
      names_[row] = {intern(interned::kEventNames, name.text),
                     intern(interned::kCategories, name.category),
                     name.domain.empty() ? 0 : intern(interned::kAnnotationStrings, name.domain),
                     name.category != Category("sync")};
    }
    return names_[row];
  }

  void note(std::string_view key, std::int64_t value, unsigned field = annotation::kInt,
            double real = 0) {
    notes_.push_back({intern(interned::kAnnotationNames, key), field, value, real});
  }
  void note(std::string_view key, std::string_view text) {
    note(key, intern(interned::kAnnotationStrings, text), annotation::kStringIid);
  }

  void note_envelope(std::int64_t bytes, std::int32_t peer, std::int32_t tag, std::int32_t comm) {
    if (bytes != -1) note("bytes", bytes);
    if (peer != -1) note("peer", peer);
    if (tag != -1) note("tag", tag);
    if (comm != -1) note("comm", profile_.comms[comm].label);
  }

  void note_kernel(std::int32_t row) {
    const KernelConfigRow& config = configs_[row];
    note("grid", fmt::format("{} x {} x {}", config.grid_x, config.grid_y, config.grid_z));
    note("block", fmt::format("{} x {} x {}", config.block_x, config.block_y, config.block_z));
    note("registers", config.registers);
    note("static_shared_bytes", config.static_shared_bytes);
    note("dynamic_shared_bytes", config.dynamic_shared_bytes);
    if (config.graph_id > 0) note("graph_id", config.graph_id);
  }

  void describe(const PlayedEvent& row, const Name& name) {
    note_envelope(row.bytes, row.peer, row.tag, row.comm);
    if (row.phase >= 0) {
      std::uint64_t& iid = phases_[row.phase];
      if (iid == 0) {
        iid = intern(interned::kAnnotationStrings, profile_.path(profile_.phases, row.phase, '/'));
      }
      note("phase", iid, annotation::kStringIid);
    }
    if (name.domain != 0) note("domain", name.domain, annotation::kStringIid);
    if (row.sequence >= 0) note("sequence", row.sequence);
    if (row.calls != 1) note("calls", row.calls);
    if (row.kernel_config >= 0) note_kernel(row.kernel_config);
    if (!std::isnan(row.payload)) note("payload", 0, annotation::kDouble, row.payload);
    if (row.unfinished()) note("unfinished", 1);
    if (row.cut) note("cut_to_window", 1);
  }

  void write_slice(std::int64_t time_ns, int type, Lane lane, const Name& name,
                   std::uint64_t flow) {
    Packet packet(file_);
    pbf_writer fields = packet.open_event(time_ns, type, lane);
    fields.add_uint64(event::kNameIid, name.text);
    fields.add_uint64(event::kCategoryIids, name.category);
    if (flow != 0) fields.add_fixed64(event::kFlowIds, flow);
    for (const Note& note : notes_) {
      pbf_writer entry(fields, event::kAnnotations);
      entry.add_uint64(annotation::kNameIid, note.name);
      if (note.field == annotation::kDouble) {
        entry.add_double(note.field, note.real);
      } else {
        entry.add_int64(note.field, note.integer);
      }
    }
    notes_.clear();
  }

  const Profile& profile_;
  OutputFile& file_;
  std::vector<KernelConfigRow> configs_;
  Rows<Process> processes_;
  Rows<std::uint64_t> node_tracks_;
  Rows<Name> names_;
  Rows<std::uint64_t> phases_;
  std::map<Series, std::uint64_t> counters_;
  std::map<unsigned, std::map<std::string, std::uint64_t, std::less<>>> interned_;
  std::set<std::int32_t> ids_, main_threads_;
  std::vector<Note> notes_;  // of the slice about to be written
  std::uint64_t last_uuid_ = 0, path_track_ = 0;
  std::int32_t replaced_ids_ = 0;
};

}  // namespace

void write_perfetto(const Profile& profile, const Request& request,
                    const std::vector<PathSlice>& critical_path) {
  OutputFile file(request.path, profile.reader.path());
  PerfettoWriter writer(profile, file);
  replay(profile, request, chosen_tracks(profile, request.selection), writer);
  for (const PathSlice& slice : critical_path) writer.critical(slice, request.selection);
  each_metric_sample(profile, request.selection,
                     [&](const MetricRow& sample) { writer.counter(sample); });
  file.commit();
}

}  // namespace rankscope::exporting
