#include "runtime/import/player.hpp"

#include "runtime/drain/gpu/names.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

constexpr std::size_t kRememberedCalls = 1 << 16, kMaxOpenEvents = 4096;
// The GPU's clock and the host's can differ by this much in a trace.
constexpr std::int64_t kEarlyWorkNs = 10'000'000;

template <typename Make>
int copied(std::vector<int>& rows, int row, const Make& make) {
  constexpr int kNotCopied = -2;
  if (row < 0) return kNone;
  if (std::ssize(rows) <= row) rows.resize(row + 1, kNotCopied);
  return rows[row] != kNotCopied ? rows[row] : rows[row] = make();
}

// The innermost that holds the moment, or -1.
int innermost(auto& open, std::int64_t time_ns) {
  while (!open.empty() && open.back().end_ns <= time_ns) open.pop_back();
  return open.empty() ? kNone : open.back().row;
}

}  // namespace

int NodeTables::name(int row) {
  return copied(names_, row, [&] { return node_.name(all_.names[row]); });
}

int NodeTables::kernel_config(int row) {
  return copied(kernel_configs_, row,
                [&] { return node_.kernel_config(all_.kernel_configs[row]); });
}

int NodeTables::comm(int row) {
  if (row < 0) return kNone;
  const spool::Comm& comm = all_.comms[row];
  return node_.comm(comm.id, comm.label, comm.member_count);
}

Player::Player(const Trace& trace, const TracedProcess& traced, NodeTables& tables,
               std::int64_t shift_ns)
    : trace_(trace),
      traced_(traced),
      tables_(tables),
      shift_ns_(shift_ns),
      process_(tables.recording(), clock_, window_,
               {.rank = traced.rank,
                .pid = traced.pid,
                .command = os::valid_utf8(traced.command),
                .start_ns = trace.start_ns + shift_ns,
                .end_ns = trace.end_ns + shift_ns}) {
  // A device's number means nothing outside its process, so a GPU without an identity is its own.
  for (const auto& [device, gpu] : traced.gpus) {
    GpuRow row = gpu;
    if (row.model.empty()) row.model = "GPU";
    if (traced.gpus.size() > 1 && row.uuid.empty() && row.pci.empty())
      row.model += " " + std::to_string(device);
    gpus_[device] = tables.recording().gpu(row);
  }
}

spool::Event Player::event_of(const Item& item) {
  return {.start_ns = item.start_ns + shift_ns_,
          .duration_ns = item.duration_ns,
          .bytes = item.bytes,
          .payload = item.payload,
          .name = tables_.name(item.name),
          .comm = tables_.comm(item.comm),
          .sequence = item.sequence,
          .detail = tables_.kernel_config(item.kernel_config)};
}

void Player::play(const Item& item) {
  for (; !early_.empty() && (early_.front().start_ns < item.start_ns - kEarlyWorkNs ||
                             early_.size() > kRememberedCalls);
       early_.pop_front()) {
    play_consequence(early_.front());
  }
  if (item.kind < Item::kEffect) return play_on_thread(item);
  if (item.correlation >= 0 && launch_of(item) == nullptr) return early_.push_back(item);
  play_consequence(item);
}

Player::Thread& Player::thread_of(std::int64_t id) {
  if (id == kNone) id = traced_.pid;
  const auto [entry, is_new] = threads_.try_emplace(id);
  Thread& thread = entry->second;
  if (!is_new) return thread;
  thread.track = &process_.thread(id);
  if (const auto name = traced_.thread_names.find(id);
      name != traced_.thread_names.end() && id != traced_.pid)
    process_.set_label(*thread.track, name->second);
  return thread;
}

// PyTorch runs the backward pass on threads that open no range.
int Player::borrowed_phase(std::int64_t time_ns) {
  const auto main = threads_.find(traced_.pid);
  return main == threads_.end() ? kNone : innermost(main->second.phases, time_ns);
}

void Player::play_on_thread(const Item& item) {
  spool::Event event = event_of(item);
  drain::Recording& recording = tables_.recording();
  const NameRow& name = recording.catalog().names[event.name];
  const bool is_nccl = name.category == Category("nccl");
  Thread& thread = thread_of(item.thread);
  const std::int64_t end_ns = event.start_ns + event.duration_ns;
  event.track = thread.track->index();
  event.phase = innermost(thread.phases, event.start_ns);
  const int work_phase = event.phase != kNone ? event.phase : borrowed_phase(event.start_ns);
  if (is_nccl) event.phase = work_phase;
  if (item.details >= 0) nccl_.describe(trace_.nccl_details[item.details], event);
  if (item.correlation >= 0 && name.category == Category("cuda_api"))
    remember(item, event, work_phase);

  if (item.kind == Item::kRange && thread.phases.size() < kMaxOpenEvents)
    thread.phases.push_back({end_ns, recording.phase(event.phase, event.name)});
  if (item.kind != Item::kApart) {
    std::vector<Open>& open = item.kind == Item::kFunction ? thread.functions : thread.events;
    if (const int outer = innermost(open, event.start_ns); outer != kNone)
      process_.subtract_self_time(outer, std::min(end_ns, open.back().end_ns) - event.start_ns);
    if (open.size() < kMaxOpenEvents) open.push_back({end_ns, event.name});
  }
  process_.emit(event, drain::Nesting::kApart);
}

const Player::Launch* Player::launch_of(const Item& item) const {
  for (const auto* launches : {&launches_, &older_launches_}) {
    if (const auto found = launches->find(item.correlation); found != launches->end())
      return &found->second;
  }
  return nullptr;
}

void Player::remember(const Item& item, spool::Event& event, int work_phase) {
  // A driver call may share the number of the runtime call around it.
  if (const Launch* outer = launch_of(item))
    return static_cast<void>(event.correlation = outer->correlation);
  if (launches_.size() == kRememberedCalls) older_launches_ = std::exchange(launches_, {});
  event.correlation = tables_.recording().new_correlation();
  launches_[item.correlation] = {event.correlation, event.track, event.name, event.phase,
                                 work_phase};
}

void Player::play_consequence(const Item& item) {
  spool::Event event = event_of(item);
  const Launch* launch = launch_of(item);
  if (launch != nullptr) event.correlation = launch->correlation;
  if (item.kind == Item::kWork) {
    event.track = process_.stream(gpus_.at(item.device), item.thread).index();
    event.phase = launch != nullptr ? launch->work_phase : kNone;
  } else if (launch != nullptr) {
    if (drain::is_poll(tables_.recording().catalog().names[launch->name].text)) return;
    event.track = launch->track;
    event.phase = launch->phase;
    process_.subtract_self_time(launch->name, event.duration_ns);
  } else {
    event.track = thread_of(kNone).track->index();
  }
  process_.emit(event, drain::Nesting::kApart);
}

void Player::finish() {
  for (const Item& item : std::exchange(early_, {})) play_consequence(item);
  process_.publish();
  for (NcclCallRow call : traced_.last_calls) {
    call.rank = process_.index();
    call.name = tables_.name(call.name);
    call.comm = tables_.comm(call.comm);
    call.queued_ns = std::clamp(call.queued_ns, trace_.start_ns, trace_.end_ns) + shift_ns_;
    tables_.recording().catalog().nccl_calls.push_back(call);
  }
}

}  // namespace rankscope::importing
