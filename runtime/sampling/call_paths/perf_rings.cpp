#include "runtime/sampling/call_paths/perf_rings.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <system_error>

#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling::perf {
namespace {

constexpr std::size_t kMinRingBytes = 64UL << 10;
constexpr std::size_t kRoomyRingBytes = 1UL << 20;
constexpr std::size_t kThreadSampleBytes = 30UL << 10, kThreadRingBytes = 128UL << 10;
constexpr std::size_t kSampleHeadingBytes = 512;  // more than all of a sample but its stack

// Begins a sample, and ends every other record.
struct Identity {
  std::int32_t pid, thread_id;
  std::int64_t time_ns;
  std::uint64_t event_id;
};

struct MappingBody {
  std::int32_t pid, thread_id;
  std::uint64_t start, bytes, file_offset;
  std::uint32_t device_major, device_minor;
  std::uint64_t inode, inode_generation;
  std::uint32_t protection, flags;
};

struct TaskBody {
  std::int32_t pid, parent_pid, thread_id, parent_thread_id;
};

template <typename Value>
Value take(std::span<const std::byte>& bytes) {
  Value value{};
  const std::size_t size = std::min(sizeof value, bytes.size());
  std::memcpy(&value, bytes.data(), size);
  bytes = bytes.subspan(size);
  return value;
}

Sample decode_sample(std::span<const std::byte> body, std::uint64_t event_id, int cpu) {
  Sample sample{.event_id = event_id, .cpu = cpu};
  if (take<std::uint64_t>(body) != PERF_SAMPLE_REGS_ABI_64) return sample;
  Registers& registers = sample.registers.emplace();
  for (const int reg : kSampledOrder) registers[reg] = take<std::uint64_t>(body);
  const std::size_t room = std::min(take<std::uint64_t>(body), body.size() - sizeof(std::uint64_t));
  auto after = body.subspan(std::min(room, body.size()));
  const std::size_t copied = std::min({take<std::uint64_t>(after), room, body.size()});
  sample.stack = {registers[kStackPointer], body.first(copied)};
  return sample;
}

Record decode(const perf_event_header& header, std::span<const std::byte> body, int cpu) {
  if (body.size() < sizeof(Identity)) return {};
  auto tail = body.last(sizeof(Identity));
  const auto identity = take<Identity>(header.type == PERF_RECORD_SAMPLE ? body : tail);
  Record record{identity.time_ns, identity.pid, identity.thread_id};
  if (header.type == PERF_RECORD_SAMPLE) {
    record.what = decode_sample(body, identity.event_id, cpu);
  } else if (header.type == PERF_RECORD_MMAP2) {
    const auto mapping = take<MappingBody>(body);
    const auto* path = reinterpret_cast<const char*>(body.data());
    record.what = CodeMapping{mapping.start, mapping.start + mapping.bytes, mapping.file_offset,
                              mapping.inode, std::string_view(path, strnlen(path, body.size()))};
  } else if (header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT) {
    const auto task = take<TaskBody>(body);
    record = {identity.time_ns, task.pid, task.thread_id, Exit{}};
    if (header.type == PERF_RECORD_FORK) record.what = Fork{task.parent_pid};
  } else if (header.type == PERF_RECORD_COMM && (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0) {
    record.what = Exec{};
  } else if (header.type == PERF_RECORD_LOST) {
    record.what = Lost{take<std::array<std::uint64_t, 2>>(body)[1]};
  }
  return record;
}

// At perf_event_paranoid=2, an ordinary user must leave the kernel out.
os::UniqueFd open_event(perf_event_attr event, int thread_id, int cpu) {
  event.size = sizeof event;
  event.type = PERF_TYPE_SOFTWARE;
  event.exclude_kernel = 1;
  event.exclude_hv = 1;
  event.use_clockid = 1;
  event.clockid = CLOCK_MONOTONIC;
  os::UniqueFd opened(static_cast<int>(
      syscall(SYS_perf_event_open, &event, thread_id, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
  if (!opened) os::throw_errno("perf_event_open");
  return opened;
}

os::UniqueFd open_idle_event(int cpu) {
  perf_event_attr event{};
  event.config = PERF_COUNT_SW_DUMMY;
  event.disabled = 1;
  return open_event(event, 0, cpu);
}

perf_event_attr sampling_event(std::int64_t period_ns, std::size_t sample_bytes) {
  perf_event_attr event{};
  event.config = PERF_COUNT_SW_TASK_CLOCK;
  event.sample_period = period_ns;
  event.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_REGS_USER |
                      PERF_SAMPLE_STACK_USER;
  event.sample_regs_user = kSampledRegisters;
  event.sample_stack_user = sample_bytes - kSampleHeadingBytes;
  event.sample_id_all = 1;
  event.mmap = 1;
  event.mmap2 = 1;
  return event;
}

// perf keeps to the host's CLOCK_MONOTONIC, which a container's can differ from.
std::int64_t time_namespace_offset_ns() {
  KernelFile offsets("/proc/self/timens_offsets");
  std::string_view text = offsets.read().value_or("");
  if (take_word(text) != "monotonic") return 0;
  const std::int64_t seconds = take_number(text).value_or(0);
  return seconds * 1'000'000'000 + take_number(text).value_or(0);
}

// A user may lock perf_event_mlock_kb for each online CPU, and past that RLIMIT_MEMLOCK, half of
// which is left for UCX.
std::size_t choose_ring_bytes(std::size_t cpu_count) {
  constexpr std::size_t kAmple = 1UL << 32;
  const std::size_t page_bytes = sysconf(_SC_PAGESIZE);
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::size_t allowance_kib =
      KernelFile("/proc/sys/kernel/perf_event_mlock_kb").read_number().value_or(516);
  const std::size_t share =
      allowance_kib * 1024 + std::min<std::size_t>(limit.rlim_cur, kAmple) / 2 / cpu_count;
  const std::size_t most = cpu_count <= 32 ? 2 * kRoomyRingBytes : kRoomyRingBytes;
  return std::clamp(std::bit_floor(share - std::min(share, page_bytes)), kMinRingBytes, most);
}

}  // namespace

// The ring belongs to an event that counts nothing, so that it outlives any rank.
Ring::Ring(int cpu, std::size_t bytes) : Ring(open_idle_event(cpu), bytes, cpu) {}

Ring::Ring(os::UniqueFd event, std::size_t bytes, int cpu) : cpu_(cpu), owner_(std::move(event)) {
  const std::size_t page_bytes = sysconf(_SC_PAGESIZE);
  // The user's other steps on this node draw on the same allowance.
  for (; bytes >= kMinRingBytes; bytes /= 2) {
    void* memory =
        mmap(nullptr, page_bytes + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, owner_.get(), 0);
    if (memory == MAP_FAILED) continue;
    control_ = static_cast<perf_event_mmap_page*>(memory);
    data_ = {static_cast<const std::byte*>(memory) + page_bytes, bytes};
    return;
  }
  throw std::system_error(ENOMEM, std::generic_category(), "locking a ring for samples");
}

Ring::~Ring() { munmap(control_, sysconf(_SC_PAGESIZE) + data_.size()); }

std::size_t Ring::free_bytes() const {
  const auto head = std::atomic_ref(control_->data_head).load(std::memory_order_acquire);
  return data_.size() - (head - control_->data_tail);
}

std::optional<std::int64_t> Ring::front_time() const {
  if (free_bytes() == data_.size()) return std::nullopt;
  const perf_event_header header = front_header();
  Identity identity{};
  copy_out(header.type == PERF_RECORD_SAMPLE ? sizeof header : header.size - sizeof identity,
           &identity, sizeof identity);
  return identity.time_ns;
}

Record Ring::front(std::vector<std::byte>& scratch) const {
  const perf_event_header header = front_header();
  const std::size_t start = (control_->data_tail + sizeof header) % data_.size();
  const std::size_t bytes = header.size - sizeof header;
  if (start + bytes <= data_.size()) return decode(header, data_.subspan(start, bytes), cpu_);
  scratch.resize(bytes);
  copy_out(sizeof header, scratch.data(), bytes);
  return decode(header, scratch, cpu_);
}

void Ring::pop() {
  std::atomic_ref(control_->data_tail)
      .store(control_->data_tail + front_header().size, std::memory_order_release);
}

perf_event_header Ring::front_header() const {
  perf_event_header header{};
  copy_out(0, &header, sizeof header);
  return header;
}

void Ring::copy_out(std::size_t offset, void* to, std::size_t bytes) const {
  const std::size_t start = (control_->data_tail + offset) % data_.size();
  const std::size_t before_end = std::min(bytes, data_.size() - start);
  std::memcpy(to, data_.data() + start, before_end);
  std::memcpy(static_cast<std::byte*>(to) + before_end, data_.data(), bytes - before_end);
}

// Every sample takes its full size in the ring, however shallow its stack.
Rings::Rings(std::size_t cpu_count)
    : clock_offset_ns_(time_namespace_offset_ns()),
      ring_bytes_(choose_ring_bytes(std::max<std::size_t>(cpu_count, 1))),
      sample_bytes_(std::clamp<std::size_t>(ring_bytes_ / 32, 8UL << 10, 32UL << 10)) {}

os::UniqueFd Rings::attach(int thread_id, int cpu) {
  const Ring& output = ring(cpu);
  perf_event_attr event = sampling_event(kSamplePeriodNs, sample_bytes_);
  event.inherit = 1;
  event.comm = 1;
  event.comm_exec = 1;
  event.task = 1;
  os::UniqueFd opened = open_event(event, thread_id, cpu);
  if (ioctl(opened.get(), PERF_EVENT_IOC_SET_OUTPUT, output.descriptor()) != 0) {
    os::throw_errno("sharing a ring for samples");
  }
  return opened;
}

std::int64_t Rings::fill_time_ns() const {
  return static_cast<std::int64_t>(ring_bytes_ / sample_bytes_) * kSamplePeriodNs;
}

Ring& Rings::ring(int cpu) { return rings_.try_emplace(cpu, cpu, ring_bytes_).first->second; }

void Rings::begin_drain(std::int64_t until_ns) {
  queue_.clear();
  for (auto& [cpu, ring] : rings_) enqueue(ring, until_ns);
}

Record Rings::take_earliest() {
  Record record = queue_.front().second->front(scratch_);
  record.time_ns += clock_offset_ns_;
  return record;
}

void Rings::advance(std::int64_t until_ns) {
  Ring& ring = *queue_.front().second;
  std::pop_heap(queue_.begin(), queue_.end());
  queue_.pop_back();
  was_ever_full_ = was_ever_full_ || ring.free_bytes() < sample_bytes_;
  ring.pop();
  enqueue(ring, until_ns);
}

void Rings::enqueue(Ring& ring, std::int64_t until_ns) {
  const auto time_ns = ring.front_time();
  if (!time_ns || *time_ns + clock_offset_ns_ > until_ns) return;
  queue_.emplace_back(-*time_ns, &ring);
  std::push_heap(queue_.begin(), queue_.end());
}

ThreadEvent::ThreadEvent(int thread_id, std::int64_t period_ns)
    : period_ns_(period_ns),
      ring_(open_event(sampling_event(period_ns, kThreadSampleBytes), thread_id, -1),
            kThreadRingBytes) {
  if (descriptor_pressure(ring_.descriptor()) > 0.8)
    throw std::system_error(EMFILE, std::generic_category(), "sampling");
}

void ThreadEvent::set_period(std::int64_t period_ns) {
  if (ioctl(ring_.descriptor(), PERF_EVENT_IOC_PERIOD, &period_ns) == 0) period_ns_ = period_ns;
}

void ThreadEvent::drain(const std::function<void(std::int64_t, const Sample&)>& visit) {
  static const std::int64_t kClockOffsetNs = time_namespace_offset_ns();
  thread_local std::vector<std::byte> scratch;
  has_lost_ = has_lost_ || ring_.free_bytes() < kThreadSampleBytes;
  for (; ring_.front_time(); ring_.pop()) {
    const Record record = ring_.front(scratch);
    has_mapped_code_ = has_mapped_code_ || std::holds_alternative<CodeMapping>(record.what);
    if (const auto* sample = std::get_if<Sample>(&record.what))
      visit(record.time_ns + kClockOffsetNs, *sample);
  }
}

std::optional<Sample> ThreadEvent::take_latest() {
  thread_local std::vector<std::byte> stack;
  std::optional<Sample> latest;
  drain([&](std::int64_t /*time_ns*/, const Sample& sample) {
    stack.assign(sample.stack.bytes.begin(), sample.stack.bytes.end());
    latest.emplace(sample).stack.bytes = stack;
  });
  return latest;
}

}  // namespace rankscope::sampling::perf
