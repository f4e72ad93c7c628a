// The process's side of the step's session folder. Private to the recorder's core.
#pragma once

#include <pthread.h>

#include <array>
#include <cerrno>
#include <utility>

#include "runtime/wire/layout.hpp"

namespace rankscope::recorder {

extern constinit thread_local bool is_in_recorder __attribute__((tls_model("initial-exec")));
// The application has named who may trace it, which the recorder must not undo.
extern constinit std::atomic<bool> has_chosen_tracer;

// Around every slow path: a system call here must neither show in errno, nor cancel the thread, nor
// count as the application's.
class ErrnoGuard {
 public:
  ErrnoGuard() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  ErrnoGuard(const ErrnoGuard&) = delete;
  ErrnoGuard& operator=(const ErrnoGuard&) = delete;
  ~ErrnoGuard() {
    pthread_setcancelstate(cancel_state_, nullptr);
    errno = errno_;
    is_in_recorder = was_in_recorder_;
  }

 private:
  int errno_ = errno;
  int cancel_state_ = 0;
  bool was_in_recorder_ = std::exchange(is_in_recorder, true);
};

// Room for the folder's name and for any file's in it.
constexpr std::size_t kMaxFolderBytes = 400;
using Path = std::array<char, kMaxFolderBytes + 112>;

__attribute__((format(printf, 1, 2))) Path session_path(const char* format, ...);
// PREFIX.TASK.LAUNCHER_RANK.WORKER_RANK, for a process with that environment.
Path rank_path(const char* prefix, char* const* environment);

const char* session_folder();
// Tells the agent if a program that is started now could not find that folder.
void note_if_cut_off(char* const* environment);

// Makes this process's page if it has none. Gives the process's id, or 0 if it cannot be recorded.
std::uint32_t attach_process();

// Valid after attach_process() succeeded.
wire::Control& control();
wire::ProcessPage& process_page();
void ring_doorbell();

// Makes and maps a locked file of `bytes`, of which only `reserved_bytes` take space yet. It
// stays hidden from the agent until publish(). Gives nullptr on failure.
void* map_draft(const Path& draft, std::size_t bytes, std::size_t reserved_bytes);
bool publish(const Path& draft, const Path& path);

// In a forked child: lets go of the parent's file, and leaves zeros that a stale pointer may touch.
void disown(void* mapping, std::size_t bytes);

void forget_threads_after_fork();

}  // namespace rankscope::recorder
