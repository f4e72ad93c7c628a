// A rank that exists only as its files in a session folder, filled with generated records.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/drain/session_folder.hpp"
#include "runtime/wire/mpi_records.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::drain {

class SimulatedRank {
 public:
  static constexpr std::uint64_t kWorldHandle = 0x7f00'0000'1000;
  enum Function : std::uint32_t { kTest, kIrecv, kSend, kRecv, kWait, kAllreduce, kIsend, kDup };

  SimulatedRank(const SessionFolder& folder, int rank, int size, int cpu)
      : folder_(folder), rank_(rank), size_(size), random_(rank + 1) {
    const std::string id = std::to_string(rank + 1);
    page_file_ = create("p" + id, wire::kPageBytes, page_);
    flock(page_file_.get(), LOCK_SH);
    auto& page = *page_.as<wire::ProcessPage>();
    page.start_ticks = ticks_ = now_ticks();
    page.pid = page.task = rank;
    CPU_SET(cpu, &page.affinity);
    page.launcher_rank = page.worker_rank = kNone;
    create("t" + id + "-0", wire::kPageBytes + wire::kRingBytes, ring_);
    ring().thread_id = rank;
    ++folder.control().files;
    append(header(wire::mpi::kFunctionNames),
           "Test Irecv Send Recv Wait Allreduce Isend Comm_dup ");
    append(wire::mpi::WorldRecord{header(wire::mpi::kWorld), kWorldHandle, 1, rank, size},
           std::string_view("\0simulated", 10));
  }

  [[nodiscard]] std::uint64_t now_ticks() const {
    return wire::read_ticks(folder_.ticks_are_cycles());
  }
  // What follows starts at `ticks`. A call, and the pause before it, take `pace` ticks on average.
  void set_time(std::uint64_t ticks, std::uint64_t pace) {
    ticks_ = ticks;
    pace_ = pace;
  }
  [[nodiscard]] const cpu_set_t& affinity() const {
    return page_.as<wire::ProcessPage>()->affinity;
  }
  [[nodiscard]] std::int64_t calls() const { return calls_; }

  // As LAMMPS does it: a receive, a send and a wait, for each neighbour and from several places.
  void exchange(int number) {
    using namespace wire::mpi;
    const std::uint64_t site = 0x5555'0000 + number % 4 * 0x340;
    const std::uint64_t request = 0x6000'0000 + number % 2 * 0x380;
    const int side = number % 2 == 0 ? 1 : size_ - 1;
    const std::int64_t bytes = 4800 + 24 * (number / 80 % 50 + number % 4);
    const int source = (rank_ + size_ - side) % size_;
    RequestRecord receive{call(kReceive, kIrecv, {kWorldHandle, source, 0}, kNone, site), request};
    receive.call.header.flags = kNonblocking;
    append(receive);
    append(call(wire::mpi::kSend, kSend, {kWorldHandle, (rank_ + side) % size_, 0}, bytes,
                site + 0x4b));
    const CallRecord wait = call(kComplete, kWait, {}, kNone, site + 0x71);
    const Completion completion{request, bytes, source, 0};
    append(ListRecord{wait.header, wait.start_ticks, wait.site},
           {reinterpret_cast<const char*>(&completion), sizeof completion});
  }

  wire::mpi::CallRecord call(std::uint8_t kind, Function function, wire::mpi::Envelope envelope,
                             std::int64_t bytes, std::uint64_t site) {
    ++calls_;
    const std::uint64_t start_ticks = ticks_ += jitter(pace_ * 3 / 4);
    ticks_ += jitter(pace_ / 4);
    return {header(kind, function), start_ticks, envelope, bytes, site};
  }

  void push(std::uint16_t level, std::string_view name) {
    ticks_ += jitter(pace_ / 2);
    append(header(wire::kNvtxPush, wire::nvtx_place(0, level)), name);
  }
  void pop(std::uint16_t level) {
    ++calls_;
    ticks_ += jitter(pace_ / 2);
    append(header(wire::kNvtxPop, wire::nvtx_place(0, level)));
  }

  [[nodiscard]] wire::RecordHeader header(std::uint8_t kind, std::uint32_t value = 0) const {
    return {.kind = kind, .value = value, .ticks = ticks_};
  }

  template <typename Fields>
  void append(const Fields& fields, std::string_view tail = {}) {
    const auto bytes = static_cast<std::uint16_t>(sizeof(Fields) + (tail.size() + 7) / 8 * 8);
    if (head_ % wire::kChunkBytes + bytes > wire::kChunkBytes - sizeof(std::uint64_t)) {
      *at(head_) = wire::kSkipToChunkEnd;
      head_ += wire::kChunkBytes - head_ % wire::kChunkBytes;
      if (head_ + wire::kChunkBytes - ring().tail > wire::kRingBytes)
        throw std::runtime_error("a simulated rank's ring is full");
    }
    char* const place = at(head_);
    std::memset(place + bytes - 8, 0, 8);
    std::memcpy(place, &fields, sizeof fields);
    std::memcpy(place + offsetof(wire::RecordHeader, bytes), &bytes, sizeof bytes);
    tail.copy(place + sizeof fields, tail.size());
    ring().head.store(head_ += bytes, std::memory_order_release);
  }

 private:
  os::UniqueFd create(const std::string& name, std::size_t bytes, os::Mapping& mapping) const {
    os::UniqueFd file = os::open_file(folder_.path() / name, O_RDWR | O_CREAT | O_EXCL);
    if (posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) != 0)
      throw std::runtime_error("cannot make " + name);
    mapping = os::Mapping(file.get(), bytes);
    return file;
  }
  [[nodiscard]] wire::RingHeader& ring() const { return *ring_.as<wire::RingHeader>(); }
  [[nodiscard]] char* at(std::uint64_t position) const {
    return ring_.as<char>() + wire::kPageBytes + position % wire::kRingBytes;
  }
  // From half of `mean` to one and a half times it.
  std::uint64_t jitter(std::uint64_t mean) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    return mean / 2 + ((random_ >> 48) * mean >> 16);
  }

  const SessionFolder& folder_;
  int rank_, size_;
  std::uint64_t random_;
  os::UniqueFd page_file_;
  os::Mapping page_, ring_;
  std::uint64_t head_ = 0, ticks_ = 0, pace_ = 100;
  std::int64_t calls_ = 0;
};

}  // namespace rankscope::drain
