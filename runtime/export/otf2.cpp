// The Open Trace Format 2, for Vampir and ViTE. A process is a location group, a lane a location,
// and a name a region.
#include <fmt/format.h>

#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "runtime/export/otf2_archive.hpp"
#include "runtime/export/replay.hpp"

namespace rankscope::exporting {
namespace {

// Each open location holds a file and about 4 MiB, so many tracks take several passes.
constexpr std::size_t kTracksPerPass = 128;
constexpr OTF2_RegionRole kPlainRole = OTF2_REGION_ROLE_FUNCTION;

struct Collective {
  std::string_view function;
  OTF2_CollectiveOp operation;
  OTF2_RegionRole role;
};
constexpr Collective kCollectives[] = {
    {"Barrier", OTF2_COLLECTIVE_OP_BARRIER, OTF2_REGION_ROLE_BARRIER},
    {"Bcast", OTF2_COLLECTIVE_OP_BCAST, OTF2_REGION_ROLE_COLL_ONE2ALL},
    {"Scatter", OTF2_COLLECTIVE_OP_SCATTER, OTF2_REGION_ROLE_COLL_ONE2ALL},
    {"Scatterv", OTF2_COLLECTIVE_OP_SCATTERV, OTF2_REGION_ROLE_COLL_ONE2ALL},
    {"Gather", OTF2_COLLECTIVE_OP_GATHER, OTF2_REGION_ROLE_COLL_ALL2ONE},
    {"Gatherv", OTF2_COLLECTIVE_OP_GATHERV, OTF2_REGION_ROLE_COLL_ALL2ONE},
    {"Reduce", OTF2_COLLECTIVE_OP_REDUCE, OTF2_REGION_ROLE_COLL_ALL2ONE},
    {"Allgather", OTF2_COLLECTIVE_OP_ALLGATHER, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Allgatherv", OTF2_COLLECTIVE_OP_ALLGATHERV, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Allreduce", OTF2_COLLECTIVE_OP_ALLREDUCE, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Alltoall", OTF2_COLLECTIVE_OP_ALLTOALL, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Alltoallv", OTF2_COLLECTIVE_OP_ALLTOALLV, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Alltoallw", OTF2_COLLECTIVE_OP_ALLTOALLW, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Reduce_scatter", OTF2_COLLECTIVE_OP_REDUCE_SCATTER, OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Reduce_scatter_block", OTF2_COLLECTIVE_OP_REDUCE_SCATTER_BLOCK,
     OTF2_REGION_ROLE_COLL_ALL2ALL},
    {"Scan", OTF2_COLLECTIVE_OP_SCAN, OTF2_REGION_ROLE_COLL_OTHER},
    {"Exscan", OTF2_COLLECTIVE_OP_EXSCAN, OTF2_REGION_ROLE_COLL_OTHER},
};

const Collective* collective_of(const model::Name& name) {
  for (const Collective& collective : kCollectives) {
    if (name.mpi.is_blocking("collective") && name.mpi.function == collective.function)
      return &collective;
  }
  return nullptr;
}

OTF2_Paradigm paradigm_of(const std::string& category) {
  const Paradigm paradigm = describe_category(category).paradigm;
  if (paradigm == Paradigm::kMpi) return OTF2_PARADIGM_MPI;
  if (paradigm == Paradigm::kProfiler) return OTF2_PARADIGM_MEASUREMENT_SYSTEM;
  return paradigm == Paradigm::kCuda ? OTF2_PARADIGM_CUDA : OTF2_PARADIGM_USER;
}

// The communicators, less the ranks that are not exported. One more, the last, holds every rank
// that is, for messages whose own communicator is unknown.
class Communicators {
 public:
  Communicators(const Profile& profile, std::vector<std::int32_t> ranks)
      : ranks_(std::move(ranks)), members_(profile.comms.size() + 1) {
    for (std::size_t place = 0; place < ranks_.size(); ++place)
      add(everyone(), ranks_[place], place);
    std::vector<CommMemberRow> members = read_rows<CommMemberRow>(profile.reader);
    std::ranges::stable_sort(members, {}, &CommMemberRow::comm_rank);
    for (const CommMemberRow& member : members) {
      const auto world_place = place(everyone(), member.rank);
      if (member.comm >= 0 && world_place) add(member.comm, member.rank, *world_place);
    }
  }

  [[nodiscard]] std::int32_t everyone() const { return members_.size() - 1; }
  [[nodiscard]] const std::vector<std::int32_t>& ranks() const { return ranks_; }
  // Positions in ranks().
  [[nodiscard]] const std::vector<std::uint64_t>& members(std::int32_t comm) const {
    return members_[comm];
  }
  [[nodiscard]] std::optional<std::uint32_t> place(std::int32_t comm, std::int32_t rank) const {
    const auto found = places_.find(pair_key(comm, rank));
    return found == places_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  void add(std::int32_t comm, std::int32_t rank, std::uint64_t world_place) {
    if (places_.emplace(pair_key(comm, rank), members_[comm].size()).second) {
      members_[comm].push_back(world_place);
    }
  }

  std::vector<std::int32_t> ranks_;
  std::vector<std::vector<std::uint64_t>> members_;
  std::unordered_map<std::uint64_t, std::uint32_t> places_;
};

std::vector<std::int32_t> exported_ranks(const Profile& profile, const Selection& selection) {
  if (!selection.ranks.empty()) return selection.ranks;
  std::vector<std::int32_t> ranks(profile.ranks.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

class Otf2Writer final : public Player {
 public:
  Otf2Writer(const Profile& profile, const Request& request)
      : profile_(profile),
        request_(request),
        archive_(request.path),
        comms_(profile, exported_ranks(profile, request.selection)),
        regions_(profile.names.size()),
        main_locations_(profile.ranks.size()) {}

  void write() {
    write_events();
    write_metrics();
    definitions_ = archive_.begin_definitions();
    define_clock();
    define_locations();
    define_regions();
    define_communicators();
    define_metrics();
    archive_.commit();
  }

  Lane open_lane(std::int32_t row, std::size_t ordinal) override {
    const model::Track& track = profile_.tracks[row];
    const std::string label = track_label(profile_, row);
    const Lane lane = add_location(
        ordinal == 0 ? label : fmt::format("{} ({})", label, ordinal + 1),
        track.is_stream ? OTF2_LOCATION_TYPE_ACCELERATOR_STREAM : OTF2_LOCATION_TYPE_CPU_THREAD,
        {profile_.processes[track.process].node, track.process, track.is_stream});
    if (!track.is_stream && !main_locations_[track.rank]) main_locations_[track.rank] = lane;
    return lane;
  }

  void enter(Lane lane, const PlayedEvent& event) override {
    Region& region = regions_[event.name];
    if (region.id == OTF2_UNDEFINED_REGION) {
      region = {static_cast<OTF2_RegionRef>(region_names_.size()),
                collective_of(profile_.names[event.name])};
      region_names_.push_back(event.name);
    }
    OTF2_EvtWriter* writer = writer_at(lane, event.start_ns);
    archive_.check(OTF2_EvtWriter_Enter(writer, nullptr, event.start_ns, region.id));
    if (is_collective(event)) {
      archive_.check(OTF2_EvtWriter_MpiCollectiveBegin(writer, nullptr, event.start_ns));
    }
  }

  void leave(Lane lane, const PlayedEvent& event) override {
    const Region& region = regions_[event.name];
    OTF2_EvtWriter* writer = writer_at(lane, event.end_ns);
    if (is_collective(event)) {
      archive_.check(OTF2_EvtWriter_MpiCollectiveEnd(
          writer, nullptr, event.end_ns, region.collective->operation, event.comm,
          comms_.place(event.comm, event.peer).value_or(OTF2_COLLECTIVE_ROOT_NONE),
          bounded(event.bytes), 0));
    }
    archive_.check(OTF2_EvtWriter_Leave(writer, nullptr, event.end_ns, region.id));
  }

  void message(Lane lane, const Endpoint& end) override {
    const bool known = comms_.place(end.comm, end.rank) && comms_.place(end.comm, end.peer);
    const std::int32_t comm = known ? end.comm : comms_.everyone();
    const auto write = end.is_send != 0 ? OTF2_EvtWriter_MpiSend : OTF2_EvtWriter_MpiRecv;
    archive_.check(write(writer_at(lane, end.time_ns), nullptr, end.time_ns,
                         comms_.place(comm, end.peer).value_or(0), comm, end.tag,
                         bounded(end.bytes)));
  }

 private:
  struct Region {
    OTF2_RegionRef id = OTF2_UNDEFINED_REGION;
    const Collective* collective = nullptr;
  };
  // A node, a process on it or -1 for the node itself, and whether this is that process's GPU side.
  using Owner = std::tuple<std::int32_t, std::int32_t, bool>;
  struct Location {
    std::string name;
    OTF2_LocationType type;
    Owner owner;
    OTF2_EvtWriter* writer;
    std::uint64_t events = 0;
  };

  [[nodiscard]] bool is_collective(const PlayedEvent& event) const {
    return regions_[event.name].collective != nullptr && !event.unfinished() && !event.cut &&
           comms_.place(event.comm, event.rank);
  }

  [[nodiscard]] Owner owner_of(std::int32_t rank, std::int32_t node) const {
    const std::int32_t process = profile_.ranks[rank].first_process;
    return {process >= 0 ? profile_.processes[process].node : node, process, false};
  }

  Lane add_location(std::string name, OTF2_LocationType type, const Owner& owner) {
    locations_.push_back({std::move(name), type, owner, archive_.open_location()});
    return locations_.size() - 1;
  }

  OTF2_EvtWriter* writer_at(Lane lane, std::int64_t time_ns) {
    first_ns_ = std::min(first_ns_, time_ns);
    last_ns_ = std::max(last_ns_, time_ns);
    return locations_[lane].writer;
  }

  void close_locations() {
    for (; closed_ < locations_.size(); ++closed_) {
      locations_[closed_].events = archive_.close_location(locations_[closed_].writer);
    }
  }

  void write_events() {
    const std::vector<std::int32_t> tracks = chosen_tracks(profile_, request_.selection);
    for (std::size_t first = 0; first < tracks.size(); first += kTracksPerPass) {
      const std::size_t count = std::min(kTracksPerPass, tracks.size() - first);
      Request pass = request_;
      pass.progress = [&](double share) {
        request_.progress((first + share * count) / tracks.size());
      };
      replay(profile_, pass, std::span(tracks).subspan(first, count), *this);
      close_locations();
    }
    // A communicator needs a location for each member, also for one without events.
    for (const std::int32_t rank : comms_.ranks()) {
      if (main_locations_[rank]) continue;
      main_locations_[rank] = add_location("main", OTF2_LOCATION_TYPE_CPU_THREAD,
                                           owner_of(rank, profile_.ranks[rank].node));
      close_locations();
    }
  }

  void write_metrics() {
    // Owners met once a pass is full wait for a later one.
    std::map<Owner, Lane> lanes;
    for (bool more = true; more; close_locations()) {
      more = false;
      each_metric_sample(profile_, request_.selection, [&](const MetricRow& sample) {
        const Owner owner = owner_of(sample.rank, sample.node);
        if (!lanes.contains(owner) && locations_.size() - closed_ < kTracksPerPass) {
          lanes[owner] = add_location("metrics", OTF2_LOCATION_TYPE_METRIC, owner);
        }
        const auto found = lanes.find(owner);
        more = more || found == lanes.end();
        if (found != lanes.end() && found->second >= closed_) write_sample(found->second, sample);
      });
      request_.progress(1);
    }
  }

  void write_sample(Lane lane, const MetricRow& sample) {
    const auto [entry, added] =
        metric_ids_.emplace(series_label(profile_, Series::of(sample)), metrics_.size());
    if (added) metrics_.push_back(Series::of(sample));
    const OTF2_Type type = OTF2_TYPE_DOUBLE;
    const OTF2_MetricValue value{.floating_point = sample.value};
    archive_.check(OTF2_EvtWriter_Metric(writer_at(lane, sample.time_ns), nullptr, sample.time_ns,
                                         entry->second, 1, &type, &value));
  }

  void define_clock() {
    first_ns_ = std::min(first_ns_, last_ns_);
    archive_.check(OTF2_GlobalDefWriter_WriteClockProperties(
        definitions_, 1'000'000'000, first_ns_, last_ns_ - first_ns_,
        static_cast<std::uint64_t>(profile_.reader.run().epoch_unix_ns) + first_ns_));
  }

  // System tree node 0 is the cluster, and N + 1 is node N.
  void define_locations() {
    archive_.check(OTF2_GlobalDefWriter_WriteSystemTreeNode(
        definitions_, 0, archive_.string("cluster"), archive_.string("machine"),
        OTF2_UNDEFINED_SYSTEM_TREE_NODE));
    for (std::int32_t node = 0; node < std::ssize(profile_.nodes); ++node) {
      archive_.check(OTF2_GlobalDefWriter_WriteSystemTreeNode(
          definitions_, node + 1, archive_.string(profile_.nodes[node].hostname),
          archive_.string("node"), 0));
    }
    for (const std::int32_t rank : comms_.ranks()) {
      define_group(locations_[*main_locations_[rank]].owner);
    }
    for (std::size_t id = 0; id < locations_.size(); ++id) {
      const Location& location = locations_[id];
      const OTF2_LocationGroupRef group = define_group(location.owner);
      archive_.check(OTF2_GlobalDefWriter_WriteLocation(
          definitions_, id, archive_.string(location.name), location.type, location.events, group));
    }
  }

  OTF2_LocationGroupRef define_group(const Owner& owner) {
    if (groups_.contains(owner)) return groups_[owner];
    const auto [node, process, is_gpu] = owner;
    const OTF2_LocationGroupRef creator =
        is_gpu ? define_group({node, process, false}) : OTF2_UNDEFINED_LOCATION_GROUP;
    const auto id = static_cast<OTF2_LocationGroupRef>(groups_.size());
    const std::string name =
        process >= 0 ? process_label(profile_, process) : profile_.nodes[node].hostname;
    archive_.check(OTF2_GlobalDefWriter_WriteLocationGroup(
        definitions_, id, archive_.string(is_gpu ? name + " GPU" : name),
        is_gpu ? OTF2_LOCATION_GROUP_TYPE_ACCELERATOR : OTF2_LOCATION_GROUP_TYPE_PROCESS, node + 1,
        creator));
    return groups_[owner] = id;
  }

  void define_regions() {
    for (const std::int32_t row : region_names_) {
      const model::Name& name = profile_.names[row];
      const Region& region = regions_[row];
      const OTF2_StringRef text = archive_.string(name.text);
      archive_.check(OTF2_GlobalDefWriter_WriteRegion(
          definitions_, region.id, text, text, archive_.string(name.category),
          region.collective != nullptr ? region.collective->role : kPlainRole,
          paradigm_of(name.category), OTF2_REGION_FLAG_NONE, archive_.string(name.domain), 0, 0));
    }
  }

  // Group 0 is every rank's location, and N + 1 the members of communicator N.
  void define_communicators() {
    const auto define = [&](OTF2_GroupRef id, OTF2_GroupType type, const auto& members) {
      archive_.check(OTF2_GlobalDefWriter_WriteGroup(definitions_, id, archive_.string(""), type,
                                                     OTF2_PARADIGM_MPI, OTF2_GROUP_FLAG_NONE,
                                                     members.size(), members.data()));
    };
    std::vector<std::uint64_t> locations;
    for (const std::int32_t rank : comms_.ranks()) locations.push_back(*main_locations_[rank]);
    define(0, OTF2_GROUP_TYPE_COMM_LOCATIONS, locations);
    for (std::int32_t comm = 0; comm <= comms_.everyone(); ++comm) {
      define(comm + 1, OTF2_GROUP_TYPE_COMM_GROUP, comms_.members(comm));
      const std::string label = comm < comms_.everyone() ? profile_.comms[comm].label : "all ranks";
      archive_.check(OTF2_GlobalDefWriter_WriteComm(definitions_, comm, archive_.string(label),
                                                    comm + 1, OTF2_UNDEFINED_COMM,
                                                    OTF2_COMM_FLAG_NONE));
    }
  }

  void define_metrics() {
    for (OTF2_MetricMemberRef id = 0; id < metrics_.size(); ++id) {
      const model::Name& name = profile_.names[metrics_[id].name];
      const OTF2_StringRef label = archive_.string(series_label(profile_, metrics_[id]));
      archive_.check(OTF2_GlobalDefWriter_WriteMetricMember(
          definitions_, id, label, label, OTF2_METRIC_TYPE_OTHER,
          name.is_counter() ? OTF2_METRIC_ACCUMULATED_START : OTF2_METRIC_ABSOLUTE_POINT,
          OTF2_TYPE_DOUBLE, OTF2_BASE_DECIMAL, 0, archive_.string(name.unit)));
      archive_.check(OTF2_GlobalDefWriter_WriteMetricClass(
          definitions_, id, 1, &id, OTF2_METRIC_ASYNCHRONOUS, OTF2_RECORDER_KIND_ABSTRACT));
    }
  }

  const Profile& profile_;
  const Request& request_;
  Otf2Archive archive_;
  Communicators comms_;
  Rows<Region> regions_;
  Rows<std::optional<Lane>> main_locations_;  // by rank
  std::vector<std::int32_t> region_names_;
  std::vector<Location> locations_;
  std::size_t closed_ = 0;
  std::map<Owner, OTF2_LocationGroupRef> groups_;
  std::map<std::string, OTF2_MetricRef> metric_ids_;
  std::vector<Series> metrics_;
  OTF2_GlobalDefWriter* definitions_ = nullptr;
  std::int64_t first_ns_ = kLatestNs, last_ns_ = 0;
};

}  // namespace

void write_otf2(const Profile& profile, const Request& request) {
  Otf2Writer(profile, request).write();
}

}  // namespace rankscope::exporting
