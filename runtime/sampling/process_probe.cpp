#include "runtime/sampling/process_probe.hpp"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

#include "runtime/os/process.hpp"

namespace rankscope::sampling {
namespace {

constexpr std::int64_t kNsPerSecond = 1'000'000'000;

std::string folder_of(int pid) { return "/proc/" + std::to_string(pid); }

std::optional<std::int64_t> read_clock(std::optional<clockid_t> clock) {
  timespec time{};
  if (!clock || clock_gettime(*clock, &time) != 0) return std::nullopt;
  return time.tv_sec * kNsPerSecond + time.tv_nsec;
}

}  // namespace

Counters& Counters::operator+=(const Counters& other) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += other.values[i];
  known |= other.known;
  return *this;
}

void Counters::raise_to(const Counters& other) { *this += other.beyond(*this); }

Counters Counters::beyond(const Counters& other) const {
  Counters excess = *this;
  for (std::size_t i = 0; i < values.size(); ++i) {
    excess.values[i] = std::max<std::int64_t>(values[i] - other.values[i], 0);
  }
  return excess;
}

ProcessProbe::Thread::Thread(const std::string& folder)
    : schedstat(folder + "/schedstat"), children(folder + "/children", KernelFile::Shape::kList) {}

ProcessProbe::ProcessProbe(int pid, int parent_pid)
    : pid_(pid),
      parent_pid_(parent_pid),
      stat_(folder_of(pid) + "/stat"),
      io_(folder_of(pid) + "/io") {
  clockid_t clock{};
  if (clock_getcpuclockid(pid, &clock) == 0) cpu_clock_ = clock;
}

bool ProcessProbe::update(std::vector<int>& children) {
  const auto own_cpu_ns = read_clock(cpu_clock_);
  const bool ran = !own_cpu_ns || own_cpu_ns != own_cpu_ns_;
  own_cpu_ns_ = own_cpu_ns;
  const Counters io = ran ? read_io() : Counters{};
  const std::int64_t reaped_faults = reaped_[kMinorFaults];
  if (!read_stat(own_cpu_ns)) return false;

  // The kernel mixes a reaped child's I/O with its parent's. Every process takes page faults, so
  // those show when one was reaped; its I/O is in this reading or, if it came between, the next.
  const bool reaped_now = reaped_[kMinorFaults] != reaped_faults;
  if (reaped_now || reaped_lately_) reaped_ += io.beyond(total_);
  reaped_lately_ = reaped_now || (reaped_lately_ && !ran);
  total_.raise_to(io);

  if (ran) update_threads(children);
  return true;
}

Counters ProcessProbe::read_io() {
  constexpr std::pair<Counter, std::string_view> kLabels[] = {
      {kReadBytes, "rchar:"},
      {kWrittenBytes, "wchar:"},
      {kStorageReadBytes, "\nread_bytes:"},
      {kStorageWrittenBytes, "\nwrite_bytes:"}};
  const std::string_view text = io_.read().value_or("");
  Counters io;
  for (const auto& [counter, label] : kLabels) {
    if (const auto bytes = number_after(text, label)) io.set(counter, *bytes);
  }
  return io;
}

bool ProcessProbe::read_stat(std::optional<std::int64_t> own_cpu_ns) {
  static const std::int64_t kTickNs = kNsPerSecond / sysconf(_SC_CLK_TCK);
  static const std::int64_t kPageBytes = sysconf(_SC_PAGESIZE);

  std::string_view text = os::stat_fields(stat_.read().value_or(""));
  if (text.empty()) return false;
  std::array<std::int64_t, 25> field{};  // numbered as in proc(5)
  for (std::size_t i = 3; i < field.size(); ++i) field[i] = take_number(text).value_or(0);

  if (start_ticks_.value_or(field[22]) != field[22]) return false;  // another took its number
  start_ticks_ = field[22];
  if (field[20] == 0) return false;  // being reaped, and its counters read as zero
  parent_pid_ = static_cast<int>(field[4]);
  thread_count_ = field[20];
  memory_.reset();
  if (field[23] > 0) memory_ = Memory{field[24] * kPageBytes, field[23]};

  reaped_.set(kMinorFaults, field[11]);
  reaped_.set(kMajorFaults, field[13]);
  reaped_.set(kCpuNs, (field[16] + field[17]) * kTickNs);
  reaped_.set(kSystemNs, field[17] * kTickNs);
  total_.set(kMinorFaults, field[10] + field[11]);
  total_.set(kMajorFaults, field[12] + field[13]);
  total_.set(kCpuNs, own_cpu_ns.value_or((field[14] + field[15]) * kTickNs) + reaped_[kCpuNs]);
  total_.set(kSystemNs, field[15] * kTickNs + reaped_[kSystemNs]);
  return true;
}

void ProcessProbe::update_threads(std::vector<int>& children) {
  std::int64_t unexplained_ns = own_cpu_ns_.value_or(0);
  for (const auto& [id, thread] : threads_) unexplained_ns -= thread.run_ns;
  // Most threads of an MPI rank sleep. Once the process's time is all explained, the rest did.
  const auto is_explained = [&] { return own_cpu_ns_ && unexplained_ns == unexplained_ns_; };
  for (auto entry = threads_.begin(); entry != threads_.end() && !is_explained();) {
    Thread& thread = entry->second;
    unexplained_ns += thread.run_ns;
    if (update_thread(thread, children)) {
      unexplained_ns -= thread.run_ns;
      ++entry;
    } else {
      entry = threads_.erase(entry);
    }
  }
  if (threads_.size() != thread_count_) {
    for (const int id : list_threads(pid_)) {
      const auto [entry, is_new] =
          threads_.try_emplace(id, folder_of(pid_) + "/task/" + std::to_string(id));
      if (is_new && update_thread(entry->second, children)) unexplained_ns -= entry->second.run_ns;
    }
  }
  unexplained_ns_ = unexplained_ns;
}

// The kernel keeps these counts for living threads only, so each one's growth is added up here.
// Switches are counted as turns on a CPU: status tells two kinds apart, but costs far more.
bool ProcessProbe::update_thread(Thread& thread, std::vector<int>& children) {
  const auto advance = [&](Counter counter, std::int64_t& last, std::optional<std::int64_t> now) {
    if (now) total_.add(counter, std::max<std::int64_t>(*now - std::exchange(last, *now), 0));
  };
  std::string_view text = thread.schedstat.read().value_or("");
  const std::int64_t run_ns = take_number(text).value_or(0);
  if (run_ns > 0) {
    if (std::exchange(thread.run_ns, run_ns) == run_ns) return true;
    advance(kCpuWaitNs, thread.wait_ns, take_number(text));
    advance(kContextSwitches, thread.turns, take_number(text));
  } else if (thread.run_ns > 0) {
    return false;
  }
  const auto listed = thread.children.read();
  text = listed.value_or("");
  while (const auto child = take_number(text)) children.push_back(static_cast<int>(*child));
  return run_ns > 0 || listed.has_value();
}

}  // namespace rankscope::sampling
