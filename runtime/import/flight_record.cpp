// PyTorch's flight recorder: one rank's last collectives, and whether each had finished.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/import/readers.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

using Json = nlohmann::json;

int number_in(const Json& object, const char* key) {
  const std::int64_t value = integer_in(object, key);
  return value < 0 ? kNone : static_cast<int>(value & INT32_MAX);
}

// As NCCL would give them, and only where all members must agree.
std::int64_t bytes_of(const Json& entry, NcclRole role) {
  const bool is_scattered = role == "reducescatter";
  if (role != "allreduce" && role != "allgather" && role != "broadcast" && !is_scattered)
    return kNone;
  const Json& tensors = member_of(entry, is_scattered ? "output_sizes" : "input_sizes");
  const Json& types = member_of(entry, is_scattered ? "output_dtypes" : "input_dtypes");
  if (!tensors.is_array() || tensors.size() != 1 || !types.is_array() || types.empty() ||
      !types[0].is_string())
    return kNone;
  std::int64_t bytes = element_bytes(types[0].get<std::string>());
  for (const Json& length : tensors[0]) {
    if (!length.is_number_integer() ||
        __builtin_mul_overflow(bytes, length.get<std::int64_t>(), &bytes))
      return kNone;
  }
  return std::max<std::int64_t>(bytes, kNone);
}

class FlightRecord {
 public:
  FlightRecord(const Json& dump, Traces& traces, Trace& trace)
      : dump_(dump), traces_(traces), trace_(trace), process_(trace.processes.at(0)) {}

  void read() {
    for (const auto& [name, group] : member_of(dump_, "pg_config").items()) read_group(name, group);
    for (const Json& entry : member_of(dump_, "entries")) read_entry(entry);
    settle_batches();
    read_status();
    for (const NcclCallRow& call : process_.last_calls) trace_.shows_a_hang |= call.finished == 0;
    // This row says that the rank left a dump, even an empty one.
    process_.last_calls.push_back({.name = traces_.name("nccl", "(earlier calls)")});
  }

 private:
  void read_group(const std::string& name, const Json& group) {
    const Json& listed = member_of(group, "ranks");
    const std::vector<int> ranks =
        listed_ranks(listed.is_array() ? listed.dump() : text_in(group, "ranks"));
    const int comm =
        traces_.process_group(name, text_in(group, "desc"), static_cast<int>(ranks.size()));
    if (comm == kNone) return;
    groups_[name] = comm;
    // Some releases leave the default group's list empty.
    if (!ranks.empty() || name == "0") traces_.listed_members.try_emplace(comm, ranks);
    for (const int rank : ranks)
      trace_.world_size = std::max(trace_.world_size, std::min(rank, INT32_MAX - 1) + 1);
  }

  int group_of(const Json& entry) {
    const Json& group = member_of(entry, "process_group");
    const bool is_named = group.is_array() && !group.empty() && group[0].is_string();
    const std::string name =
        is_named ? group[0].get<std::string>() : std::to_string(integer_in(entry, "pg_id", 0));
    const auto known = groups_.find(name);
    const int comm = known != groups_.end() ? known->second : traces_.process_group(name, "", 0);
    if (comm != kNone) process_.comm_ranks.try_emplace(comm, kNone);
    return comms_by_id_[integer_in(entry, "pg_id")] = comm;
  }

  void read_entry(const Json& entry) {
    if (!entry.is_object()) return static_cast<void>(++trace_.senseless_events);
    // A transfer is named like "nccl:send 0->1" or "nccl:recv 0<-1", by ranks within its group.
    const std::string title = text_in(entry, "profiling_name");
    const std::string name = title.substr(0, title.find(' '));
    const NcclRole role = classify_nccl("nccl" + name.substr(name.find(':') + 1));
    const bool is_transfer =
        role->kind == NcclRoleInfo::kTransfer || member_of(entry, "is_p2p") == true;
    NcclCallRow call{
        .name = traces_.name("nccl", name),
        .comm = group_of(entry),
        .bytes = bytes_of(entry, role),
        .queued_ns = integer_in(entry, "time_created_ns", 0),
        .finished =
            text_in(entry, "state") == "completed" || member_of(entry, "retired") == true ? 1 : 0};
    if (!is_transfer) {
      call.sequence = std::max(number_in(entry, "collective_seq_id"), number_in(entry, "seq_id"));
    } else if (role->kind == NcclRoleInfo::kTransfer) {
      call.comm_peer =
          os::to_integer<int>(title.substr(title.find_last_of(">-") + 1)).value_or(kNone);
    }
    if (is_transfer)
      batches_[{call.comm, integer_in(entry, "p2p_seq_id")}].push_back(process_.last_calls.size());
    process_.last_calls.push_back(call);
    traces_.add({.start_ns = call.queued_ns,
                 .bytes = call.bytes,
                 .name = call.name,
                 .comm = call.comm,
                 .sequence = call.sequence,
                 .kind = Item::kApart});
  }

  // The transfers of a batch are never marked as finished: an entry after them stands for all. A
  // dump of unfinished calls leaves that one out once it has finished.
  void settle_batches() {
    for (const auto& [key, batch] : batches_) {
      if (batch.size() < 2 || key.second < 0) continue;
      const NcclCallRow last = process_.last_calls[batch.back()];
      for (const std::size_t call : batch)
        process_.last_calls[call].finished = last.comm_peer < 0 ? last.finished : 1;
    }
  }

  // pg_status has the rank's own number for each group. Those rise with the groups' names.
  void read_status() {
    std::map<std::int64_t, const Json*> statuses;
    for (const auto& [id, status] : member_of(dump_, "pg_status").items())
      statuses[os::to_integer(id).value_or(kNone)] = &status;
    std::map<std::int64_t, int> in_order;
    for (const auto& [name, comm] : groups_) in_order[os::to_integer(name).value_or(kNone)] = comm;
    std::map<std::int64_t, int> guessed;
    if (in_order.size() == statuses.size() && !in_order.contains(kNone)) {
      auto group = in_order.begin();
      for (const auto& [id, status] : statuses) guessed[id] = (group++)->second;
    }
    if (std::ranges::includes(guessed, comms_by_id_)) comms_by_id_ = guessed;

    for (const auto& [id, status] : statuses) {
      const auto comm = comms_by_id_.find(id);
      if (comm == comms_by_id_.end()) continue;
      // In a group with transfers, the number may be a transfer's.
      const auto batch = batches_.lower_bound({comm->second, INT64_MIN});
      if (batch != batches_.end() && batch->first.first == comm->second) continue;
      process_.last_calls.push_back({.name = traces_.name("nccl", "(earlier calls)"),
                                     .comm = comm->second,
                                     .sequence = number_in(*status, "last_completed_collective"),
                                     .finished = 1});
    }
  }

  const Json& dump_;
  Traces& traces_;
  Trace& trace_;
  TracedProcess& process_;
  std::map<std::string, int> groups_;
  std::map<std::int64_t, int> comms_by_id_;
  std::map<std::pair<int, std::int64_t>, std::vector<std::size_t>> batches_;  // by group and number
};

}  // namespace

const Json& member_of(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

std::int64_t integer_in(const Json& object, const char* key, std::int64_t fallback) {
  const Json& value = member_of(object, key);
  if (value.is_string()) return os::to_integer(value.get<std::string>()).value_or(fallback);
  return value.is_number_integer() ? value.get<std::int64_t>() : fallback;
}

std::string text_in(const Json& object, const char* key) {
  const Json& value = member_of(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

bool is_flight_record(const Json& dump) {
  return dump.contains("version") &&
         (dump.contains("pg_config") || member_of(dump, "entries").is_array());
}

void add_flight_record(const Json& dump, const std::string& name, int rank, Traces& traces) {
  if (rank == kNone) rank = rank_in_name(name, true);
  if (rank == kNone)
    throw std::runtime_error(
        "a flight-recorder dump does not hold its rank, so its name must end in it");
  Trace& trace = traces.begin(name);
  trace.processes = {{.rank = rank}};
  FlightRecord(dump, traces, trace).read();
  traces.end();
}

}  // namespace rankscope::importing
