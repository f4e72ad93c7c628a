// Times each thread's work in an outermost parallel region, whichever runtime runs it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "runtime/recorder/image.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/wire/openmp_records.hpp"

namespace rankscope::recorder::openmp {

using namespace wire::openmp;

// Hooks a newly loaded file's calls of GCC's runtime.
void hook_gomp(const Image& image);

// It belongs to the thread that starts the region. The others write to it only before they join.
struct Team {
  std::uint64_t* work_ticks;
  std::uint32_t room;
  std::uint64_t site;
  std::uint64_t start_ticks = 0;
  std::uint32_t size = 0;
  std::atomic<bool> had_tasks = false;

  // False if it cannot be recorded.
  bool begin() {
    Thread* thread = this_thread();
    if (thread == nullptr) return false;
    std::fill_n(work_ticks, room, 0);
    thread->append(wire::RecordHeader{.kind = kBegin, .ticks = start_ticks = now_ticks()});
    return true;
  }

  void end() const {
    const std::uint8_t flags = had_tasks ? kHadTasks : 0;
    current_thread.append(
        EndRecord{{.kind = kEnd, .flags = flags, .ticks = now_ticks()}, start_ticks, site},
        {reinterpret_cast<const char*>(work_ticks), std::min(size, room) * sizeof(*work_ticks)});
  }
};

// One thread's part in a team.
struct Share {
  Team* team = nullptr;
  std::uint32_t number = 0;
  std::uint32_t nested = 0;
  std::uint64_t resumed_ticks = 0;  // 0 while it waits

  void join(Team& joined, std::uint32_t own_number, std::uint32_t size) {
    *this = {&joined, own_number, 0, now_ticks()};
    if (number == 0) team->size = size;
  }

  void pause() {
    if (team == nullptr || resumed_ticks == 0) return;
    if (number < team->room) team->work_ticks[number] += now_ticks() - resumed_ticks;
    resumed_ticks = 0;
  }

  void resume() {
    if (team != nullptr && resumed_ticks == 0) resumed_ticks = now_ticks();
  }

  void note_task() const {
    if (team != nullptr && !team->had_tasks.load(std::memory_order_relaxed)) team->had_tasks = true;
  }
};

extern constinit thread_local Share share __attribute__((tls_model("initial-exec")));

}  // namespace rankscope::recorder::openmp
